//! Tests in real guests, one module per behaviour. Run them with scripts/test-vm.

mod exec;
mod images;
mod limits;
mod sandbox;
mod sync;
