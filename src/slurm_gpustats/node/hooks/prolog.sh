has_gpus || exit
leave_job_cgroups $$
usual_spool=$spool
spool_is_ours || ! remake_spool || log "the spool $spool was missing, and has been made again"

name=$job.${SLURM_JOB_UID-}-${SLURM_JOB_RESTART_COUNT-}-${SLURM_JOB_START_TIME-}
# With a start time, an existing .claim file is this very run's. Without one, it may be left from a reused job id.
[ -n "${SLURM_JOB_START_TIME-}" ] && { [ -e "$spool/live/$name.claim" ] || [ -e "$spare_spool/live/$name.claim" ]; } && exit
open_claim "$name" || { log "cannot write to the spool $usual_spool, so the job is not measured"; exit; }
[ "$spool" = "$usual_spool" ] || log "cannot write to the spool $usual_spool, so $spool stands in for it"
# The sampler inherits this lock, and holds it for as long as it lives.
flock -n 9 || exit
[ ! -e "$claim.stop" ] || rm -f "$claim.stop"
[ ! -x "$claim.claim" ] || chmod u-x "$claim.claim"
save_environment >"$claim.claim"
open_marks

# The interpreter may be on a network file system that hangs, so only the detached shell looks at it.
# shellcheck disable=SC2016
setsid sh -c '{
    [ -x "$1" ] && exec "$@"
    exec logger -u "${SGPU_SYSLOG_SOCKET:-/dev/log}" -t sgpu -p daemon.warning \
        "job $SLURM_JOB_ID: the interpreter $1 is missing; run sgpu admin install again" 9>&-
} &' sh "$python" -I -m slurm_gpustats.node sample "$settings" "$spool" "$claim"
