//! Requests to servers on loopback, without the cost of starting a client.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    process::Command,
};

use clew_test_support::Running;

/// Longer than the slowest peer takes for any app.
const MOST_WAIT: std::time::Duration = std::time::Duration::from_secs(1800);

/// A peer's client library, in a process that stays warm. It prints its port, and answers a line
/// with a number.
pub struct Driver {
    pub process: Running,
    port: u16,
}

impl Driver {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        Self { port: process.lines(1)[0].parse().unwrap(), process }
    }

    pub fn ask(&self, request: &str) -> usize {
        let answer = exchange(self.port, &format!("{request}\n")).unwrap();
        answer.trim().parse().unwrap_or_else(|_| panic!("{request}: {}", self.process.stderr()))
    }
}

/// Sends a request, and reads until the server closes.
pub fn exchange(port: u16, request: &str) -> io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    stream.set_read_timeout(Some(MOST_WAIT))?;
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}
