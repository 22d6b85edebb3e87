# Slurm can run the Epilog without the GPU variables, or with a wrong restart count: go by the job id alone.
set -- "$spool/live/$job".*.claim
if [ ! -e "$1" ] || ! spool_is_ours; then
    has_gpus || exit
    claim=$spool/live/$job.epilog$$
    if { spool_is_ours || remake_spool; } && command exec 9>>"$claim.claim" && flock -n 9; then
        save_environment >&9
    else
        detach "$python" -I -m slurm_gpustats.node unspooled "$settings" "$spool" "$claim"
        exit
    fi
    detach "$python" -I -m slurm_gpustats.node unmeasured "$settings" "$spool" "$claim"
    exec 9>&-
    set -- "$claim.claim"
fi

for file; do
    claim=${file%.claim}
    [ -e "$claim.stop" ] || true >"$claim.stop"
    [ ! -p "$claim.fifo" ] || printf x 1<>"$claim.fifo"
done

# Wait for the samplers to leave, since an open NVML session would block a later hook that resets the GPUs.
patience=3
for file; do
    flock -s -w "$patience" 0 <"$file"
    patience=0.1
    [ ! -e "$file" ] || unfinished=yes
done
# A sampler that died or hangs leaves its .claim file; the courier saves what it had measured.
[ -z "${unfinished-}" ] || detach "$python" -I -m slurm_gpustats.node courier "$settings" "$spool"
remove_marks
