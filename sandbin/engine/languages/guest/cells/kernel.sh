# Runs bash cells in a live session, as a guest. channel.py describes the frames.

exec {_sandbin_socket}<&3 {_sandbin_answers}>&4 3<&- 4>&-

_sandbin_send() {
    local LC_ALL=C
    printf '%s %d\n%s' "$1" "${#2}" "$2" >&"$_sandbin_answers"
}

_sandbin_receive() {
    local LC_ALL=C kind length
    read -r -u "$_sandbin_socket" kind length || exit 0
    IFS= read -r -N "$length" -u "$_sandbin_socket" _sandbin_code || exit 0
}

_sandbin_unwind='[ -z "$_sandbin_stop" ] || [ "${#BASH_SOURCE[@]}" -le 1 ] || return 130'
trap : INT
_sandbin_send ready ''
while :; do
    _sandbin_receive
    _sandbin_status=0
    # Not in a function, where `declare` would make local variables. The loop takes a stray `break`.
    for _ in once; do
        # One `return` leaves only the innermost function, so it repeats before each command.
        trap '_sandbin_stop=1; set -T; trap "$_sandbin_unwind" DEBUG; return 130 2> /dev/null' INT
        _sandbin_send began ''
        source /dev/fd/9 9<<< "$_sandbin_code" {_sandbin_socket}<&- {_sandbin_answers}>&- || _sandbin_status=$?
    done
    trap : INT
    trap - DEBUG
    _sandbin_stop=
    set +uT # or a later cell's unset variable would end the shell
    if [ "$_sandbin_status" != 0 ]; then
        _sandbin_send name ExitStatus
        _sandbin_send message "$_sandbin_status"
    fi
    _sandbin_send done ''
done
