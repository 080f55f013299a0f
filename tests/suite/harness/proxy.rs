//! Stands between a node and a server, and misbehaves on request.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Behaviour {
    #[default]
    Pass,
    /// Closes every connection.
    Away,
    /// Answers each request with status 200 and these bytes.
    Serve(Vec<u8>),
    /// Holds up each connection once it has carried so many bytes of answers.
    StallAfter(usize),
    /// Carries nothing either way, and closes nothing.
    Stall,
    /// Carries 100 kB a second each way.
    Slow,
    /// Changes one bit in each large piece of an answer.
    Damage,
}

#[derive(Default)]
struct State {
    server: String,
    behaviour: Behaviour,
    open: HashMap<SocketAddr, TcpStream>,
    /// The server's end of each connection, by the client's address.
    upstream: HashMap<SocketAddr, TcpStream>,
    /// The clients that never hear anything again.
    abandoned: HashSet<SocketAddr>,
    carried: usize,
    stalled: usize,
}

#[derive(Clone)]
pub(crate) struct Proxy {
    address: SocketAddr,
    state: Arc<(Mutex<State>, Condvar)>,
}

impl Proxy {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::default(),
        };
        let serving = proxy.clone();
        thread::spawn(move || {
            while let Ok((client, peer)) = listener.accept() {
                let proxy = serving.clone();
                thread::spawn(move || {
                    let _ = (proxy.serve(&client, peer), client.shutdown(Shutdown::Both));
                    let mut state = proxy.state.0.lock().unwrap();
                    state.open.remove(&peer);
                    state.upstream.remove(&peer);
                    state.abandoned.remove(&peer);
                });
            }
        });
        proxy
    }

    pub(crate) fn address(&self) -> String {
        self.address.to_string()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn forward_to(&self, server: &str) {
        self.state.0.lock().unwrap().server = server.to_owned();
    }

    /// Connections that are open go on only if they can follow the new behaviour.
    pub(crate) fn set(&self, behaviour: Behaviour) {
        let mut state = self.state.0.lock().unwrap();
        if matches!(behaviour, Behaviour::Away | Behaviour::Serve(_)) {
            state
                .open
                .values()
                .for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
        }
        state.behaviour = behaviour;
        self.state.1.notify_all();
    }

    /// Forgets the open connections, as a firewall may. Their server sees them end. Their clients are told
    /// nothing, and all that they send is swallowed. New connections are not affected.
    pub(crate) fn abandon_connections(&self) {
        let mut state = self.state.0.lock().unwrap();
        for (peer, server) in std::mem::take(&mut state.upstream) {
            state.abandoned.insert(peer);
            let _ = server.shutdown(Shutdown::Both);
        }
    }

    /// Bytes from the server so far, headers and all.
    pub(crate) fn carried(&self) -> usize {
        self.state.0.lock().unwrap().carried
    }

    #[track_caller]
    pub(crate) fn wait_for_stall(&self) {
        super::until("a download to stall", || {
            self.state.0.lock().unwrap().stalled > 0
        });
    }

    fn serve(&self, mut client: &TcpStream, peer: SocketAddr) -> io::Result<()> {
        let (server, behaviour) = {
            let mut state = self.state.0.lock().unwrap();
            state.open.insert(peer, client.try_clone()?);
            (state.server.clone(), state.behaviour.clone())
        };
        match behaviour {
            Behaviour::Away => Ok(()),
            Behaviour::Serve(body) => {
                let _request = client.read(&mut [0; 4096])?;
                write!(
                    client,
                    "HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
                    body.len()
                )?;
                client.write_all(&body)
            }
            _ => {
                let server = TcpStream::connect(server)?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                self.state
                    .0
                    .lock()
                    .unwrap()
                    .upstream
                    .insert(peer, server.try_clone()?);
                thread::scope(|scope| {
                    scope.spawn(|| {
                        (
                            self.carry(peer, client, &server, false),
                            server.shutdown(Shutdown::Both),
                        )
                    });
                    let carried = self.carry(peer, &server, client, true);
                    if self.state.0.lock().unwrap().abandoned.contains(&peer) {
                        return carried;
                    }
                    carried.and(client.shutdown(Shutdown::Both))
                })
            }
        }
    }

    fn carry(
        &self,
        peer: SocketAddr,
        mut from: &TcpStream,
        mut to: &TcpStream,
        is_answer: bool,
    ) -> io::Result<()> {
        let (mut buffer, mut carried) = (vec![0; 64 << 10], 0);
        while let size @ 1.. = from.read(&mut buffer)? {
            let stalls = |state: &mut State| match state.behaviour {
                Behaviour::StallAfter(limit) => is_answer && carried >= limit,
                _ => state.behaviour == Behaviour::Stall,
            };
            let mut state = self.state.0.lock().unwrap();
            state.stalled += 1;
            let mut state = self.state.1.wait_while(state, stalls).unwrap();
            state.stalled -= 1;
            if state.abandoned.contains(&peer) {
                continue;
            }
            state.carried += if is_answer { size } else { 0 };
            match state.behaviour {
                Behaviour::Damage if is_answer && size > 4096 => buffer[size - 100] ^= 1,
                Behaviour::Slow => {
                    let is_slow = |state: &mut State| state.behaviour == Behaviour::Slow;
                    let time = Duration::from_micros(10 * size as u64);
                    state = self
                        .state
                        .1
                        .wait_timeout_while(state, time, is_slow)
                        .unwrap()
                        .0;
                }
                _ => {}
            }
            drop(state);
            carried += size;
            to.write_all(&buffer[..size])?;
        }
        Ok(())
    }
}
