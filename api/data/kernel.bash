#!/bin/bash
# The code interpreter's kernel for bash; interpreter.py describes the pipes. A request is words
# that end in NUL: each variable as NAME=VALUE, an empty word, and the code.
read -r __requests __events <<<"$KERNEL_FDS"
unset KERNEL_FDS KERNEL_SOURCE
shopt -s expand_aliases

# A sourced cell can be left by `return`, and what it declares is global.
trap '[[ -z $__running ]] || { __running=; return 130; }' INT

while :; do
    __restore=
    while IFS= read -r -d '' -u "$__requests" __word || exit; [[ $__word ]]; do
        __name=${__word%%=*}
        __restore+="unset ${__name@Q}; ${!__name+export ${__name@Q}=${!__name@Q}}"$'\n'
        export "${__word?}"
    done
    IFS= read -r -d '' -u "$__requests" __code || exit
    __running=1
    # shellcheck source=/dev/null
    source <(printf '%s\n' "$__code")
    __status=$? __running=
    eval "$__restore"
    if ((__status)); then
        printf '{"type":"error","name":"ExitStatus","value":"%d","traceback":""}\n' "$__status"
    fi >&"$__events"
    echo '{"type":"end_of_execution"}' >&"$__events"
done
