//! Compiles the messages with protox, so that building needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["ipc.proto", "records.proto", "calls.proto", "own.proto"];
    tonic_prost_build::configure()
        .btree_map(".")
        .extern_path(".clew.v1", "::clew_proto::v1")
        .build_client(false)
        .build_server(false)
        .compile_fds(protox::compile(files, ["proto", "../proto"])?)?;
    Ok(())
}
