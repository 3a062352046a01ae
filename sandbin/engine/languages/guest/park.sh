# Starts an interpreter that opens its program before it calls a start-up hook.
# Arguments: a stand-in for the program, the program's name, the variables, and the command.
set -e
cp "$1" "$2"
shift 2
# The shell would add variables, so `env` sets them all anew. Descriptors 3 and 4 move to 8 and 9,
# so that the interpreter's own get their usual numbers.
exec env -i "$@" 8<&3 9<&4 3<&- 4<&-
