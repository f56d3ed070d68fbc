//! The Lambda function.

use checkout::Settings;

fn main() -> std::process::ExitCode {
    idempost::lambda::run(async |env| checkout::function(&env, Settings::from_env(&env)?))
}
