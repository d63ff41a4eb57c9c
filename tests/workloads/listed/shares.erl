%% For each line of input, runs heavy and light for a second and prints the time of each.
-module(shares).
-export([main/0]).

-spec main() -> no_return().
main() ->
    io:format("ready~n"),
    serve(io:get_line("")).

serve(eof) ->
    halt();
serve(_) ->
    io:format("heavy=~b light=~b~n", rounds(0, 0)),
    serve(io:get_line("")).

rounds(Heavy, Light) when Heavy + Light > 1000 ->
    [Heavy, Light];
rounds(Heavy, Light) ->
    Start = clock(),
    _ = heavy(6000000, 1),
    Middle = clock(),
    _ = light(2000000, 1),
    rounds(Heavy + Middle - Start, Light + clock() - Middle).

%% Milliseconds of CPU time.
clock() -> element(1, statistics(runtime)).

heavy(0, Total) -> Total;
heavy(Rounds, Total) -> heavy(Rounds - 1, (Total * 31 + Rounds) rem 65521).

light(0, Total) -> Total;
light(Rounds, Total) -> light(Rounds - 1, (Total * 17 + Rounds) rem 65521).
