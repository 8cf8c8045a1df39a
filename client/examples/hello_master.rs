//! A whole master: it asks for three containers and greets from each.
//!
//!     cargo build --example hello_master
//!     clew app submit --file target/debug/examples/hello_master -- ./hello_master

use clew_client::master::{Event, Master};
use clew_proto::v1::{Ask, Command, Outcome, Resources, Task, outcome};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), clew_client::Error> {
    let (mut master, _start) = Master::register().await?;
    master.want(Ask { resources: Some(Resources::new(32, 100)), total: 3, ..Ask::default() });

    let (mut ended, mut failed) = (0, false);
    while let Some(events) = master.next().await? {
        for event in events {
            match event {
                Event::Granted(container, _) => {
                    let argv = vec!["sh".into(), "-c".into(), "echo hello from $CLEW_NODE".into()];
                    master.open(container, Command { argv, ..Command::default() });
                    master.run(container, [Task { index: container.serial(), ..Task::default() }]);
                }
                Event::TaskEnded { container, exit, .. } => {
                    master.release(container);
                    (ended, failed) = (ended + 1, failed || !exit.succeeded());
                }
                _ => {}
            }
        }
        if ended == 3 {
            let result = if failed { outcome::Result::Failed } else { outcome::Result::Succeeded };
            master.finish(Outcome {
                result: result.into(),
                exit_code: failed.into(),
                ..Outcome::default()
            });
        }
    }
    Ok(())
}
