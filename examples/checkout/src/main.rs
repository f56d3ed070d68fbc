//! The Lambda function.

fn main() -> std::process::ExitCode {
    idempost::lambda::run(async |env| checkout::function(&env, &env.required("PROVIDER_URL")?))
}
