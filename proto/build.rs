//! Compiles the contract with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::Path};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=clew");
    let mut files = fs::read_dir("clew/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;

    // Reflection and --json have no use for the comments.
    let mut bare = descriptors.clone();
    bare.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), bare.encode_to_vec())?;

    let mut messages = tonic_prost_build::Config::new();
    messages.enable_type_names();
    // Ordered maps keep the cores deterministic and encodings repeatable.
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".clew.v1.FilePart.data")
        .bytes(".clew.v1.KeptData.data")
        .build_transport(false)
        .compile_fds_with_config(descriptors, messages)?;
    Ok(())
}
