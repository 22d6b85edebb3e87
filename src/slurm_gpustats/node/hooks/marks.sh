# The job writes its marks to this FIFO. A container can be given the folder without the spool.
marks_folder=${SGPU_MARKS_DIR:-/run/sgpu}
marks=$marks_folder/${SLURMD_NODENAME-}.$SLURM_JOB_ID

# The sampler inherits the descriptor, so a mark on the job's first line waits for it in the FIFO.
open_marks() {
    [ -d "$marks_folder" ] || mkdir -m 755 "$marks_folder"
    # shellcheck disable=SC3067 # dash, bash and busybox all have -O
    [ -O "$marks_folder" ] && [ ! -h "$marks_folder" ] || return
    remove_marks
    mkfifo "$marks" && command exec 8<>"$marks" && chown "${SLURM_JOB_UID-}" "$marks"
}

remove_marks() {
    [ ! -p "$marks" ] || rm -f "$marks"
}
