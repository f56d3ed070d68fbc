//! The Lambda function.

fn main() -> std::process::ExitCode {
    idempost::lambda::run(idempost::orders::function)
}
