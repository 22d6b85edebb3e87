# Written by `sgpu admin install`; run that again rather than edit this file.
# A hook that fails drains the node, so this one always exits 0, and soon.
trap 'exit 0' EXIT HUP INT TERM PIPE
exec </dev/null >/dev/null 2>&1
PATH=@PATH@
MALLOC_ARENA_MAX=1 # or each of the sampler's threads would have a heap of its own
MALLOC_MMAP_THRESHOLD_=32768 # so that the memory of a checkpoint, once written, goes back to the system
export PATH MALLOC_ARENA_MAX MALLOC_MMAP_THRESHOLD_
umask 077
cd / || exit
python=@PYTHON@
settings=@SETTINGS@
spool=@SPOOL@
spare_spool=${SGPU_MARKS_DIR:-/run/sgpu}-spool$spool

job=${SLURM_CLUSTER_NAME-}.${SLURMD_NODENAME-}.${SLURM_JOB_ID-}
case ${SLURM_JOB_ID:-none} in *[!0-9]*) exit ;; esac
case $job in */*) exit ;; esac

has_gpus() {
    case @GPU_LISTS@ in
    @NO_GPUS@) return 1 ;;
    esac
}

# Slurm kills the hook's process group as it exits, so the new session must exist before then.
detach() {
    leave_job_cgroups $$
    setsid sh -c '"$@" &' sh "$@"
}

log() {
    detach logger -u "${SGPU_SYSLOG_SOCKET:-/dev/log}" -t sgpu -p daemon.warning "job $SLURM_JOB_ID: $1" 9>&-
}

# Another user could have made a missing spool in a sticky folder, so it must be our own.
# shellcheck disable=SC3067 # dash, bash and busybox all have -O
spool_is_ours() {
    [ -d "$spool/live" ] && [ -O "$spool" ] && [ ! -h "$spool" ]
}

remake_spool() {
    [ -e "$spool" ] || mkdir -p "$spool"
    # shellcheck disable=SC3067
    [ -O "$spool" ] && [ ! -h "$spool" ] && mkdir -p "$spool/live"
}

# Opens this .claim file on descriptor 9, in the spool or, if that can take no file, in a spare one in memory.
open_claim() { # NAME
    claim=$spool/live/$1
    { spool_is_ours || remake_spool; } && command exec 9>>"$claim.claim" && return
    spool=$spare_spool
    claim=$spool/live/$1
    { spool_is_ours || remake_spool; } && command exec 9>>"$claim.claim"
}

# Users control some of these values, so they are only ever passed as arguments of printf.
save_environment() {
    read -r boot </proc/sys/kernel/random/boot_id
    printf '%s\0' "BOOT_ID=$boot" @SAVED_VARIABLES@
}
