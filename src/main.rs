fn main() -> std::process::ExitCode {
    safe_workflow::main()
}
