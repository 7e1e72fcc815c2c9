fn main() -> std::process::ExitCode {
    nettrace::run()
}
