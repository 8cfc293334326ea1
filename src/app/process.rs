//! What a node and `cronce lock` both need of their process.

/// The actors share the main thread. A panic there would end one task and leave a node that only looks alive.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name() == Some("main") {
            std::process::exit(1);
        }
    }));
}

pub fn host_name() -> String {
    nix::unistd::gethostname()
        .map_or_else(|_| "localhost".to_owned(), |name| name.to_string_lossy().into_owned())
}
