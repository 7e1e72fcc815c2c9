//! A path to write a capture to, behind which another thread compresses it.

use std::io::{self, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use flate2::Compression;
use flate2::write::GzEncoder;

pub struct GzipPipe {
    inlet: PipeWriter,
    pump: JoinHandle<io::Result<()>>,
}

impl GzipPipe {
    pub fn to(sink: impl Write + Send + 'static) -> io::Result<Self> {
        let (mut outlet, inlet) = io::pipe()?;
        let pump = thread::spawn(move || {
            let mut gzip = GzEncoder::new(sink, Compression::fast());
            io::copy(&mut outlet, &mut gzip)?;
            gzip.finish()?.flush()
        });
        Ok(Self { inlet, pump })
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.inlet.as_raw_fd()).into()
    }

    /// Returns only once whoever opened the path has closed it.
    pub fn finish(self) -> io::Result<()> {
        drop(self.inlet);
        self.pump.join().unwrap_or(Err(io::ErrorKind::Other.into()))
    }
}
