fn main() -> std::process::ExitCode {
    vmprof::cli::main()
}
