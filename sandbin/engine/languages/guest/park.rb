# Runs in the guest's Ruby as it starts, and pauses it until the program has been written.
# Ruby then parses and runs the program by itself, so backtraces, $0 and DATA are as usual.
# It defines no constant or method, since the program would see them. park.sh starts it.
arguments_follow, stdin_is_file = 1, 2
gate, stdin_file = IO.for_fd(8, "r+b"), IO.for_fd(9, "r")

# Ruby lists this file only once it has run, so it is taken off the list when the next one is read.
TracePoint.new(:script_compiled) { |trace| trace.disable if $LOADED_FEATURES.delete(__FILE__) }.enable
# Before 3.4, Ruby has opened the stand-in by now, but has not parsed it.
script = ObjectSpace.each_object(File).find { |file| !file.closed? && file.path == $0 }
script&.read
File.delete($0)

gate.syswrite(".")
flags = gate.getbyte or exit!(1)
if flags & arguments_follow != 0
  words = gate.read.split("\0", -1)[0...-1]
  ARGV.replace(words.map { |word| word.force_encoding(Encoding.default_external).freeze })
end
STDIN.reopen(stdin_file) if flags & stdin_is_file != 0
[gate, stdin_file].each(&:close)
script&.reopen($0, "r")
