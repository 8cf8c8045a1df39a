//! Compiles the stored records and etcd's API with protox, so that building needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::configure()
        .btree_map(".")
        .extern_path(".clew.v1", "::clew_proto::v1")
        .build_server(false)
        .build_transport(false)
        .compile_fds(protox::compile(
            ["records.proto", "history.proto", "etcd.proto"],
            ["proto", "../proto"],
        )?)?;
    Ok(())
}
