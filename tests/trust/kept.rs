//! What tasks leave with their node is for whoever has their secret.

use clew_client::{Error, KeptFiles};
use clew_proto::{
    AppId, ContainerId, kept,
    v1::{KeptPiece, NodeAddress},
};
use clew_test_support::Running;

use crate::cluster::{AGENT, Cluster, HEAD};

#[tokio::test]
async fn a_kept_file_opens_to_its_secret_alone_and_a_link_is_not_kept() {
    let cluster = Cluster::start("", "");
    let trailer = kept::trailer(&[3, 9], &clew_net::sha256(b"secret"));
    cluster.clew.write("file", [b"onesecond", &trailer[..]].concat());
    let script = r#"echo $CLEW_CONTAINER; case $CLEW_TASK_INDEX in
        0) cp "$0/file" clew.keep;; 1) ln -s "$0/file" clew.keep;; 2) sleep 600;; esac"#;
    let words = "run --tasks 3 --cpus 4";
    let mut app =
        Running::start(&mut cluster.command("head/etc/clew/client.toml", words, Some(script)));
    let containers = app.lines(3);

    let read = async |secret: &str, task: usize, section| {
        let node = NodeAddress { name: HEAD.into(), address: cluster.address(HEAD, AGENT) };
        let files =
            KeptFiles::new(&cluster.authority().certificate(), node, AppId(1), secret.into());
        let ContainerId(container) = containers[task].parse().unwrap();
        files.read(&[KeptPiece { container, task: task as u64, section, offset: 1 }], 3).await
    };
    let piece = read("secret", 0, 1).await.unwrap().remove(0);
    assert_eq!((&piece.data[..], piece.rest), (&b"eco"[..], 2));
    for (secret, task, section) in [("guess", 0, 1), ("", 0, 1), ("secret", 0, 2), ("secret", 1, 1)]
    {
        assert!(matches!(read(secret, task, section).await, Err(Error::Refused(_))));
    }
}
