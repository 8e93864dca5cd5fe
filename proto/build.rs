//! Compiles every `.proto` file in `guestd/v1`, without `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=guestd");
    let mut files = fs::read_dir("guestd/v1")?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<Vec<_>, _>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;

    // Reflection serves our comments to `grpcurl describe`; Google's would only add weight.
    let mut served = descriptors.clone();
    for file in served.file.iter_mut().filter(|file| file.package() != "guestd.v1") {
        file.source_code_info = None;
    }
    for info in served.file.iter_mut().filter_map(|file| file.source_code_info.as_mut()) {
        info.location.retain(|location| location.leading_comments.is_some());
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), served.encode_to_vec())?;

    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".")
        .codec_path("crate::Codec")
        .compile_fds(descriptors)?;
    Ok(())
}
