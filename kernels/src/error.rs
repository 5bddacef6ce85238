/// Why the driver could not be used. Wrong results are not errors: [`crate::Outcome`] counts them.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no CUDA driver: neither libcuda.so nor libcuda.so.1 could be loaded")]
    NoDriver,
    #[error("the CUDA driver found no device")]
    NoDevice,
    #[error("the CUDA driver supports CUDA {}.{}, and 12.0 is needed", .0 / 1000, .0 % 1000 / 10)]
    OldDriver(i32),
    #[error("the CUDA driver has no {0}")]
    MissingFunction(&'static str),
    #[error("{function} failed with {name} ({code})")]
    Call { function: &'static str, code: u32, name: String },
}
