//! Stands between a subscriber and a file server, and misbehaves on request.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

#[derive(Clone, Default)]
pub(crate) enum Behaviour {
    #[default]
    Pass,
    /// Closes every connection.
    Away,
    /// Answers each request with status 200 and these bytes.
    Serve(Vec<u8>),
    /// Holds up each connection once it has carried so many bytes of answers.
    StallAfter(usize),
}

#[derive(Default)]
struct State {
    server: String,
    behaviour: Behaviour,
    open: Vec<TcpStream>,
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
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let serving = proxy.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let proxy = serving.clone();
                thread::spawn(move || (proxy.serve(&client), client.shutdown(Shutdown::Both)));
            }
        });
        proxy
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
            state.open.drain(..).for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
        }
        state.behaviour = behaviour;
        self.state.1.notify_all();
    }

    /// Bytes from the server so far, headers and all.
    pub(crate) fn carried(&self) -> usize {
        self.state.0.lock().unwrap().carried
    }

    #[track_caller]
    pub(crate) fn wait_for_stall(&self) {
        super::until("a download to stall", || self.state.0.lock().unwrap().stalled > 0);
    }

    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        let (server, behaviour) = {
            let mut state = self.state.0.lock().unwrap();
            state.open.push(client.try_clone()?);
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
                let (mut requests, mut upstream) = (client.try_clone()?, server.try_clone()?);
                thread::spawn(move || {
                    (io::copy(&mut requests, &mut upstream), upstream.shutdown(Shutdown::Both))
                });
                self.carry(&server, client)
            }
        }
    }

    fn carry(&self, mut server: &TcpStream, mut client: &TcpStream) -> io::Result<()> {
        let (mut buffer, mut carried) = (vec![0; 64 << 10], 0);
        while let size @ 1.. = server.read(&mut buffer)? {
            let stalls = |state: &mut State| matches!(state.behaviour, Behaviour::StallAfter(limit) if carried >= limit);
            let mut state = self.state.0.lock().unwrap();
            state.stalled += 1;
            let mut state = self.state.1.wait_while(state, stalls).unwrap();
            state.stalled -= 1;
            state.carried += size;
            drop(state);
            carried += size;
            client.write_all(&buffer[..size])?;
        }
        Ok(())
    }
}
