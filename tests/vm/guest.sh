#!/bin/bash
# The limit and capture checks, as root of a guest that has no network device. See tests/vm/run.
# shellcheck disable=SC2016  # The sandbox's shell expands what is in single quotes.
readonly CGROUPS=/sys/fs/cgroup USER_ID=4242 AUDIT=/tmp/work/audit.jsonl
failures=0

verdict() {
    local name=$1
    shift
    if "$@"; then
        echo "ok   $name (${SECONDS}s)"
    else
        echo "FAIL $name: exit $status: $output"
        failures=$((failures + 1))
    fi
}

matches() { [[ $status == "$1" && $output =~ $2 ]]; }

# check NAME STATUS PATTERN LAUNCHER ARGUMENT...: the pattern is for the output and then the record.
check() {
    rm -f "$AUDIT"
    output=$("$4" /yett run --quiet --audit "$AUDIT" "${@:5}" 2>&1)
    status=$?
    output+=$'\n'$(cat "$AUDIT" 2>/dev/null)
    verdict "$1" matches "$2" "$3"
}

as_root() { "$@"; }

as_user() {
    HOME=/tmp/work XDG_RUNTIME_DIR=/run/user setpriv --reuid $USER_ID --regid $USER_ID \
        --clear-groups "$@"
}

# in_cgroup NAME COMMAND...
in_cgroup() (
    echo $BASHPID >"$CGROUPS/$1/cgroup.procs" && "${@:2}"
)

# As in a desktop session: in one of the cgroups beneath a slice that is the user's.
in_session() { in_cgroup session/shell as_user "$@"; }

# As in a service with Delegate=yes: alone in a cgroup that is the user's.
alone() (
    echo $BASHPID >$CGROUPS/service/cgroup.procs
    HOME=/tmp/work exec setpriv --reuid $USER_ID --regid $USER_ID --clear-groups "$@"
)

# In a cgroup that is shared and not to be divided, so that only systemd can give another.
in_login() { in_cgroup manager/login as_user "$@"; }

prepare() {
    ip link set lo up
    install -d -o $USER_ID -m 700 /tmp/work /run/user
    cd /tmp/work || exit
    local all="+memory +pids +cpu +io"
    echo "$all" >$CGROUPS/cgroup.subtree_control
    mkdir -p $CGROUPS/{session/shell,service,manager/login,manager/init.scope}
    echo "$all" >$CGROUPS/session/cgroup.subtree_control
    echo "$all" >$CGROUPS/manager/cgroup.subtree_control
    echo 900M >$CGROUPS/manager/login/memory.max
    chown -R $USER_ID $CGROUPS/{session,service,manager}

    mkdir /tmp/site
    echo hello >/tmp/site/index.html
    /busybox httpd -p 127.0.0.1:8080 -h /tmp/site

    head -c 8M /dev/zero >/tmp/disk.img
    /busybox losetup /dev/loop0 /tmp/disk.img
    head -c 160M /dev/zero >/tmp/swap.img
    /busybox losetup /dev/loop1 /tmp/swap.img
    /busybox mkswap /dev/loop1 >/dev/null
    /busybox swapon /dev/loop1
}

check_capture() {
    local send='exec 3<>/dev/udp/$0/443; echo x >&3; timeout 60 head -c1 <&3'
    check "without a queue, UDP is still rejected" 1 "not permitted" \
        as_user -- bash -c 'echo x >/dev/udp/$0/443' 192.0.2.1
    /busybox insmod /modules/nfnetlink_queue.ko
    /busybox insmod /modules/nft_queue.ko
    check "nft queue: UDP is recorded and rejected" 1 'refused.*"destination":"192.0.2.1:443"' \
        as_user -- bash -c "$send" 192.0.2.1
    check "nft queue: the same for IPv6" 1 'refused.*"destination":"\[2001:db8::1\]:443"' \
        as_root -- bash -c "$send" 2001:db8::1
    for name in x_tables nft_compat xt_NFQUEUE; do /busybox insmod /modules/$name.ko; done
    check "NFQUEUE: UDP is recorded and rejected" 1 'refused.*"type":"packet"' \
        as_user -- bash -c "$send" 192.0.2.1

    local fetch='/busybox wget -qO- http://host.internal:8080/; /busybox wget -qO- http://192.0.2.1/'
    check "TCP and DNS are captured" 1 'hello.*403 Forbidden' \
        as_user --ro /busybox --allow http://host.internal:8080 -- sh -c "$fetch"
}

check_limits() {
    local hog=(dd if=/dev/zero of=/dev/null bs=64M count=1)
    for launcher in as_root in_session; do
        check "$launcher: memory, with swap to spare" 137 "out of memory" \
            $launcher --memory 32MiB -- "${hog[@]}"
        check "$launcher: processes" 2 "Cannot fork" \
            $launcher --pids 4 -- sh -c 'for n in 1 2 3 4 5 6; do sleep 9 & done'
        check "$launcher: CPU time" 124 "CPU time" \
            $launcher --cpu-time 500ms --timeout 60s -- sh -c 'while :; do :; done'
    done
    check "memory under the limit" 0 '"memory_limit":134217728' \
        in_session --memory 128MiB -- "${hog[@]}"
    # Time in which the host does not run this guest counts as used, so the run is a long one.
    check "a fifth of a CPU" 124 $'"cpu_ms":[1-4][0-9]{3},[^\n]*\n[^\n]*"cause":"timeout"' \
        in_session --cpus 0.2 --timeout 10s -- sh -c 'while :; do :; done'
    check "alone in a delegated cgroup" 137 "out of memory" alone --memory 32MiB -- "${hog[@]}"
    check "no cgroup: a limit stops the launch" 125 "cannot enforce --memory" \
        as_user --memory 32MiB -- true
    check "strict" 126 '"landlock":2.*"memory_limit":536870912' \
        in_session --profile strict -- sh -c 'cp /bin/true .; ./true'
}

check_disk_speed() {
    /sbin/mke2fs -q -t ext4 -O ^has_journal /dev/loop0 && mkdir /tmp/disk &&
        mount /dev/loop0 /tmp/disk && chown $USER_ID:$USER_ID /tmp/disk
    check "disk I/O: 1 MiB at 256 KiB a second" 0 'copied, [3-9]\.' \
        in_session --io 256KiB --rw /tmp/disk -- \
        dd if=/dev/zero of=/tmp/disk/file bs=64K count=16 oflag=direct
}

# The image is almost empty, and is shown the host's /usr. This kernel's overlayfs needs a real disk.
check_image() {
    local image=(--image 127.0.0.1:1/bare --ro /usr) name launcher
    mkdir -p /tmp/bare/{etc,tmp,old/deep} /tmp/store
    for name in bin sbin lib lib64; do ln -s usr/$name /tmp/bare/$name; done
    tar -cf /tmp/bare.tar -C /tmp/bare .
    truncate -s 32M /tmp/store.img
    /busybox losetup /dev/loop2 /tmp/store.img
    /sbin/mke2fs -q -t ext4 -O ^has_journal /dev/loop2 && mount /dev/loop2 /tmp/store
    install -d -o $USER_ID /tmp/store/as_user /tmp/store/shared
    for name in subuid subgid; do
        echo "$USER_ID:300000:65536" >/tmp/$name
        mount --bind /tmp/$name /etc/$name
    done
    for launcher in as_root as_user; do
        local -x XDG_DATA_HOME=/tmp/store/$launcher
        $launcher /yett image import /tmp/bare.tar 127.0.0.1:1/bare >/dev/null
        check "$launcher, image: root changes its files" 0 '^4755 7.*"deleted","path":"/old"' \
            $launcher "${image[@]}" -- \
            sh -ec 'rm -r /old; touch /f; chown 7 /f; chmod 4755 /f; stat -c "%a %u" /f'
        check "$launcher, image: but not the network, the mounts or the guest" 1 '"name":"umount2"' \
            $launcher "${image[@]}" -- sh -c 'exec 2>/dev/null >&2; ip link set lo down ||
                umount /usr || cat /proc/1/environ || echo 1 >/proc/sys/net/ipv4/ip_forward || exit 1'
    done
    check "image: no setuid file on the host" 1 '^2755.*not permitted' \
        as_user "${image[@]}" --workspace /tmp/store/shared:rw -- \
        sh -c 'mkdir -m 755 d; chmod g+s d; stat -c %a d; touch f; chmod u+s f'
    check "image: TCP is captured" 1 '403 Forbidden' \
        as_user "${image[@]}" --ro /busybox -- /busybox wget -qO- http://192.0.2.1/
    check "image: memory" 137 "out of memory" in_session "${image[@]}" --memory 32MiB -- \
        dd if=/dev/zero of=/dev/null bs=64M count=1
}

check_scope() {
    mkdir -p /run/systemd/system
    echo "tester:x:$USER_ID:$USER_ID::/tmp/work:/bin/sh" | cat /etc/passwd - >/tmp/passwd
    mount --bind /tmp/passwd /etc/passwd
    in_cgroup manager/init.scope as_user env SYSTEMD_GENERATOR_PATH=/nonexistent \
        SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent /lib/systemd/systemd --user \
        --unit=dbus.service >/dev/null 2>&1 &
    for _ in $(seq 60); do
        as_user busctl --user status org.freedesktop.systemd1 >/dev/null 2>&1 && break
        sleep 1
    done
    check "a scope from the user's systemd" 137 "out of memory" \
        in_login --memory 32MiB -- dd if=/dev/zero of=/dev/null bs=64M count=1
}

check_the_rest() {
    check "copy-on-write" 0 '"change":"changed","path":"/tmp/disk/file"' \
        as_root --workspace /tmp/disk -- sh -c 'echo new >file'
    as_user mkdir -p pinned/a/b
    check "a pinned directory stays, and is no mount" 0 'busy' \
        as_user --workspace pinned:rw --ro pinned/a/b -- sh -c 'mv a c; touch file; ln file a'
    check "seccomp" 1 '"name":"unshare"' as_user -- unshare --user true

    # This kernel's Landlock cannot keep signals in, so the launcher stands in for kill(0).
    output=$(script -qec "trap 'echo reached' USR1; /yett run --audit /dev/null -- \
        sh -c 'kill -USR1 0; sleep 60'; echo status \$?" /dev/null)
    status=$?
    verdict "kill(0) stays inside" matches 0 $'^status 138\r$'

    output=$(find $CGROUPS -name 'yett-*' ! -name '*.scope')
    verdict "no cgroup is left" test -z "$output"
}

mkdir /dev/pts && mount -t devpts devpts /dev/pts
prepare
check_capture
check_limits
check_disk_speed
check_the_rest
check_scope
check_image
echo
if ((failures)); then echo "$failures checks failed."; else echo "All checks passed."; fi
