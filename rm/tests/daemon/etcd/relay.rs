//! A way to etcd on which bytes can be held up, as a frozen process or a slow network holds them.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use clew_test_support::wait_for;

pub struct Relay {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    answered_bytes: usize,
    only_writes: bool,
    marker: Option<&'static str>,
    /// A connection to etcd, and what was about to be sent on it.
    caught: Option<(TcpStream, Vec<u8>)>,
}

impl Relay {
    pub fn new(etcd: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (state, etcd) = (Arc::<Mutex<State>>::default(), etcd.replace("http://", ""));
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, state) = (TcpStream::connect(&etcd), shared.clone());
                thread::spawn(move || relay(client, server?, &state));
            }
        });
        Self { url, state }
    }

    /// How much etcd has sent.
    pub fn answered_bytes(&self) -> usize {
        self.state().answered_bytes
    }

    /// From now on only connections that have written a record get through, in either direction.
    pub fn pass_only_writes(&self) {
        self.state().only_writes = true;
    }

    /// Connections that have lost bytes stay dead.
    pub fn pass_all(&self) {
        self.state().only_writes = false;
    }

    /// Holds up the next request with `marker` in it. etcd hears no more of that connection.
    pub fn catch(&self, marker: &'static str) {
        self.state().marker = Some(marker);
    }

    /// Sends the request that was held up. etcd may drop it unless the connection is kept.
    pub fn release(&self) -> TcpStream {
        let (mut server, bytes) = wait_for("a request", || self.state().caught.take());
        server.write_all(&bytes).unwrap();
        server
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn relay(client: TcpStream, server: TcpStream, state: &Arc<Mutex<State>>) -> io::Result<()> {
    let (writes, dead) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let passes = {
        let (state, writes) = (state.clone(), writes.clone());
        move || {
            dead.fetch_or(state.lock().unwrap().only_writes && !writes.load(SeqCst), SeqCst);
            !dead.load(SeqCst)
        }
    };
    let (from, mut to, answers_pass) = (server.try_clone()?, client.try_clone()?, passes.clone());
    let counts = state.clone();
    thread::spawn(move || {
        for chunk in chunks(from).filter(|_| answers_pass()) {
            counts.lock().unwrap().answered_bytes += chunk.len();
            drop(to.write_all(&chunk));
        }
    });
    for chunk in chunks(client) {
        let has = |text: &str| chunk.windows(text.len()).any(|part| part == text.as_bytes());
        writes.fetch_or(has("/records/"), SeqCst);
        if state.lock().unwrap().marker.take_if(|marker| has(marker)).is_some() {
            state.lock().unwrap().caught = Some((server, chunk));
            return Ok(());
        } else if passes() {
            (&server).write_all(&chunk)?;
        }
    }
    server.shutdown(Shutdown::Both)
}

fn chunks(mut stream: TcpStream) -> impl Iterator<Item = Vec<u8>> {
    let mut buffer = vec![0; 1 << 16];
    std::iter::from_fn(move || match stream.read(&mut buffer) {
        Ok(read @ 1..) => Some(buffer[..read].to_vec()),
        _ => None,
    })
}
