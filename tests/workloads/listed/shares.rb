# frozen_string_literal: true

# For each line of input, runs `heavy` and `light` for a second and prints the CPU time of each.

def heavy(rounds)
  total = 1
  total = ((total * 31) + rounds) % 65_521 while (rounds -= 1) >= 0
  total
end

def light(rounds)
  total = 1
  total = ((total * 31) + rounds) % 65_521 while (rounds -= 1) >= 0
  total
end

def clock = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def round(times, scale)
  start = clock
  heavy(3 * scale)
  middle = clock
  light(scale)
  times[0] += middle - start
  times[1] += clock - middle
end

$stdout.sync = true
200.times { round([0.0, 0.0], 100) }
puts 'ready'
while $stdin.gets
  times = [0.0, 0.0]
  round(times, 100_000) while times.sum < 1
  puts "heavy=#{times[0]} light=#{times[1]}"
end
