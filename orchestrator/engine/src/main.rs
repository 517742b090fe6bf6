fn main() -> std::process::ExitCode {
    orchestrator_engine::work()
}
