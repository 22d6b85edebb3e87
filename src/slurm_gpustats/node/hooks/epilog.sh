# Slurm can run the Epilog without the GPU variables, or with a wrong restart count: go by the job id alone.
usual_spool=$spool
unfinished=
set --
for spool in "$spare_spool" "$usual_spool"; do
    for file in "$spool/live/$job".*.claim; do
        [ -e "$file" ] && spool_is_ours && set -- "$@" "$file"
    done
done
if [ $# -eq 0 ]; then
    has_gpus || exit
    if open_claim "$job.epilog$$" && flock -n 9; then
        save_environment >&9
    else
        detach "$python" -I -m slurm_gpustats.node unspooled "$settings" "$usual_spool" "$claim"
        exit
    fi
    detach "$python" -I -m slurm_gpustats.node unmeasured "$settings" "$spool" "$claim"
    exec 9>&-
    set -- "$claim.claim"
fi

for file; do
    claim=${file%.claim}
    # A disk that is out of inodes takes no further file, but still a change of mode.
    [ -e "$claim.stop" ] || [ -x "$file" ] || true >"$claim.stop" || chmod u+x "$file"
    [ ! -p "$claim.fifo" ] || printf x 1<>"$claim.fifo"
done

# Wait for the samplers to leave, since an open NVML session would block a later hook that resets the GPUs.
patience=3
for file; do
    flock -s -w "$patience" 0 <"$file"
    patience=0.1
    [ ! -e "$file" ] || unfinished=${file%/live/*}
done
# A sampler that died or hangs leaves its .claim file; the courier saves what it had measured.
[ -z "$unfinished" ] || detach "$python" -I -m slurm_gpustats.node courier "$settings" "$unfinished"
remove_marks
