// For each line of input, runs Heavy and Light for a second and prints the CPU time of each.
using System;
using System.Runtime.CompilerServices;

internal static class Shares
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    private static long Heavy(int rounds)
    {
        long total = 1;
        while (rounds-- > 0) total = (total * 31 + rounds) % 65521;
        return total;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    private static long Light(int rounds)
    {
        long total = 1;
        while (rounds-- > 0) total = (total * 17 + rounds) % 65521;
        return total;
    }

    private static long Clock() => Environment.CpuUsage.TotalTime.Ticks;

    private static void Main()
    {
        Console.WriteLine("ready");
        while (Console.ReadLine() != null)
        {
            long heavy = 0, light = 0;
            while (heavy + light < TimeSpan.TicksPerSecond)
            {
                long start = Clock();
                Heavy(1_500_000);
                long middle = Clock();
                Light(500_000);
                heavy += middle - start;
                light += Clock() - middle;
            }
            Console.WriteLine($"heavy={heavy} light={light}");
        }
    }
}
