fn main() -> std::process::ExitCode {
    cronce::main()
}
