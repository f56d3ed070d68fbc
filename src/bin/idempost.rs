//! The `idempost` command.

fn main() -> std::process::ExitCode {
    idempost::cli::main()
}
