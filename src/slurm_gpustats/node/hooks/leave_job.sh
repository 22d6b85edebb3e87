# With PrologFlags=RunInJob, Slurm runs the hooks in the job's cgroups. What we start there would count as the job's,
# be killed with it, and keep its cgroups from being removed.
leave_job_cgroups() { # PID
    [ -r "/proc/$1/cgroup" ] || return
    # A move changes the file, so all of it is read first.
    while read -r membership; do
        case $membership/ in
        0::*slurmstepd.scope/*/step_extern/* | */uid_*/job_"${SLURM_JOB_ID-}"/*) set -- "$@" "$membership" ;;
        esac
    done <"/proc/$1/cgroup"
    leaver=$1
    shift
    # slurmstepd is exempt from the OOM killer. If we inherited that, a job could be killed in our place.
    [ $# -eq 0 ] || echo 0 >"/proc/$leaver/oom_score_adj"
    for membership; do
        membership=${membership#*:}
        find_cgroup_mount "${membership%%:*}" || continue
        case ${membership#*:} in
        */uid_*) above_jobs=${membership%/uid_*} ;;
        *) above_jobs=${membership%/*/step_extern*} ;;
        esac
        # Slurm keeps its own processes in "system". Under v1 that exists only if cores or memory are reserved for them.
        echo "$leaver" >"$mount_point${above_jobs#*:}/system/cgroup.procs" || echo "$leaver" >"$mount_point/cgroup.procs"
    done
}

find_cgroup_mount() { # CONTROLLERS, which cgroup v2 leaves empty
    while read -r _ mount_point mount_type mount_options _; do
        case $mount_type:$1:,$mount_options, in cgroup2::* | cgroup:?*:*,"$1",*) return 0 ;; esac
    done </proc/self/mounts
    return 1
}
