//! A loopback link between a node and a server, which a test can damage.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Sound,
    /// Nothing passes, and nobody is told. Connections that were used meanwhile stay dead.
    Silent,
    /// Connections are closed.
    Refusing,
    /// Each 16 KiB or less waits this long.
    Slow(Duration),
    /// Requests arrive and take effect, but each reply closes its connection instead.
    LosingReplies,
}

pub struct Proxy {
    pub url: String,
    link: Arc<Mutex<Link>>,
}

impl Proxy {
    pub fn to(server_url: &str) -> Self {
        let (listener, link) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Link::Sound)));
        let mut url = url::Url::parse(server_url).unwrap();
        let (port, shared) = (url.port().unwrap(), link.clone());
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
                    let (from, to, link) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    std::thread::spawn(move || pump(from, to, is_reply, &link));
                }
            }
        });
        Self { url: url.to_string(), link }
    }

    pub fn set(&self, link: Link) {
        *self.link.lock().unwrap() = link;
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, is_reply: bool, link: &Mutex<Link>) {
    let _ = to.set_nodelay(true);
    let (mut buffer, mut is_dead) = ([0; 16 * 1024], false);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let link = *link.lock().unwrap();
        match link {
            Link::Silent => is_dead = true,
            Link::Refusing => break,
            Link::LosingReplies if is_reply => break,
            Link::Slow(delay) => std::thread::sleep(delay),
            Link::Sound | Link::LosingReplies => {}
        }
        if !is_dead && to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
