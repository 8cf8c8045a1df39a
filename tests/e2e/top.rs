//! `clew top`, in a pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use clew_test_support::{Dev, signal, wait_for, wait_until};
use nix::{
    pty::{Winsize, openpty},
    sys::{
        signal::Signal::{SIGKILL, SIGTERM, SIGWINCH},
        termios::{LocalFlags, tcgetattr},
    },
};

use crate::{UNTIL_GO, cluster};

struct Top {
    child: Child,
    keyboard: File,
    terminal: File,
    written: Arc<Mutex<Vec<u8>>>,
    rows: usize,
}

impl Top {
    fn start(cluster: &Dev, rows: u16, columns: u16) -> Self {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = openpty(&size, None).unwrap();
        let (keyboard, terminal) = (File::from(pty.master), File::from(pty.slave));
        let end = || Stdio::from(terminal.try_clone().unwrap());
        let mut command = cluster.command("top --interval 100ms", None);
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let written = Arc::<Mutex<Vec<u8>>>::default();
        let (mut display, sink) = (keyboard.try_clone().unwrap(), written.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut bytes) {
                sink.lock().unwrap().extend(&bytes[..count]);
            }
        });
        Self { child, keyboard, terminal, written, rows: rows.into() }
    }

    fn written(&self) -> String {
        String::from_utf8_lossy(&self.written.lock().unwrap()).into_owned()
    }

    /// Waits for a whole screen that has each of `phrases`, and gives its lines.
    #[track_caller]
    fn shows(&self, phrases: &[&str]) -> Vec<String> {
        wait_for(&format!("{phrases:?}"), || {
            let written = self.written();
            let screen = written.rsplit("\x1b[H").nth(1)?;
            let plain = screen.replace("\x1b[0m", "").replace("\x1b[7m", "");
            let lines = Vec::from_iter(plain.split("\r\n").map(str::to_owned));
            let all = lines.len() == self.rows && phrases.iter().all(|it| plain.contains(it));
            all.then_some(lines)
        })
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn resize(&mut self, rows: usize) {
        let mut stty = Command::new("stty");
        stty.args(["rows", &rows.to_string()]).stdin(self.terminal.try_clone().unwrap());
        assert!(stty.status().unwrap().success());
        // It is not the process's controlling terminal, so the kernel sends nothing.
        signal(self.child.id() as i32, SIGWINCH);
        self.rows = rows;
    }

    /// Checks that the terminal is as it was.
    #[track_caller]
    fn ends_with(mut self, code: i32) {
        assert_eq!(wait_for("top to end", || self.child.try_wait().unwrap()).code(), Some(code));
        wait_until("the screen to be left", || self.written().ends_with("\x1b[?25h\x1b[?1049l"));
        let flags = tcgetattr(&self.terminal).unwrap().local_flags;
        assert!(flags.contains(LocalFlags::ECHO | LocalFlags::ICANON));
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
fn top_follows_the_cluster_and_obeys_keys() {
    let cluster = cluster(3);
    let mut top = Top::start(&cluster, 24, 120);
    top.shows(&["3 ready", "root", "node-1", "node-3", "Apps: 0"]);

    let run = cluster.start("run --name \u{202e}日本<b> --node node-3 --strict", UNTIL_GO);
    let lines = top.shows(&["1 running", "\\u{202e}日本<b>", "in 2 containers"]);
    assert!(!lines.concat().contains(['\x1b', '\u{202e}']), "{lines:?}");
    assert!(lines.iter().all(|line| line.replace("日本", "wide").chars().count() == 120));
    let first_node = lines.iter().find(|line| line.starts_with("node-")).unwrap();
    assert!(first_node.starts_with("node-3"), "the fullest comes first: {lines:?}");
    cluster.write("go", "");
    run.wait().ok();
    top.shows(&["succeeded"]);

    cluster.run("node drain node-2").ok();
    top.resize(7);
    top.press("2");
    top.shows(&["Nodes: 1 to 1 of 3", "node-2  drained"]);
    top.press("\x1b[B");
    top.shows(&["Nodes: 2 to 2 of 3", "node-1"]);
    top.press("G");
    top.shows(&["Nodes: 3 to 3 of 3"]);
    top.press("q");
    top.ends_with(0);

    let once = cluster.run("top").ok();
    assert!(once.contains("Nodes: 3\n") && !once.contains('\x1b'), "{once}");
    cluster.run("top --interval 0s").fails(1, &["at least 100ms"]);
}

#[test]
fn top_gives_the_terminal_back_even_while_no_leader_answers() {
    let cluster = cluster(1);
    let [mut typed, signalled] = [(); 2].map(|()| Top::start(&cluster, 24, 80));
    [&typed, &signalled].into_iter().for_each(|top| drop(top.shows(&["node-1"])));
    cluster.stop("resourcemanager-1", SIGKILL);
    signal(signalled.child.id() as i32, SIGTERM);
    signalled.ends_with(143);
    wait_until("a warning", || typed.written().contains("out of date"));
    typed.press("\x03");
    typed.ends_with(0);
}
