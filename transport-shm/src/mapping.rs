//! Memfds, their names for other processes, and mappings of them.

use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;

use rustix::fs::{FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use transport_core::driver::Segment;

/// Every file has this length. Only pages that are touched take memory.
pub(crate) const FILE_BYTES: u64 = 1 << 44;
/// A multiple of every page size in use.
pub(crate) const PAGE: usize = 64 << 10;

/// How another process on this host finds a [`File`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct FileName {
    pub(crate) pid: u32,
    descriptor: i32,
    /// Tells it from a later file with the same descriptor.
    pub(crate) inode: u64,
}

pub(crate) struct File(OwnedFd);

impl File {
    pub(crate) fn create(label: &str) -> Result<(Self, FileName), Errno> {
        let file =
            rustix::fs::memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, FILE_BYTES)?;
        // A shorter file would make peers' accesses fault.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let inode = rustix::fs::fstat(&file)?.st_ino;
        let name = FileName { pid: std::process::id(), descriptor: file.as_raw_fd(), inode };
        Ok((File(file), name))
    }

    pub(crate) fn open(name: FileName) -> Result<Self, Errno> {
        let path = format!("/proc/{}/fd/{}", name.pid, name.descriptor);
        let check = |stat: rustix::fs::Stat| {
            let same = stat.st_ino == name.inode && stat.st_size as u64 == FILE_BYTES;
            if same { Ok(()) } else { Err(Errno::NOENT) }
        };
        // Before, so as not to open whatever has the descriptor now; and after, against a race.
        check(rustix::fs::stat(&path)?)?;
        let file = rustix::fs::open(
            &path,
            OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOCTTY,
            Mode::empty(),
        )?;
        check(rustix::fs::fstat(&file)?)?;
        Ok(File(file))
    }

    pub(crate) fn map(&self, offset: u64, len: usize) -> Result<Mapping, Errno> {
        if offset.saturating_add(len as u64) > FILE_BYTES {
            return Err(Errno::NOSPC);
        }
        let (access, anywhere) = (ProtFlags::READ | ProtFlags::WRITE, std::ptr::null_mut());
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start =
            unsafe { rustix::mm::mmap(anywhere, len, access, MapFlags::SHARED, &self.0, offset) }?;
        Ok(Mapping(NonNull::slice_from_raw_parts(
            NonNull::new(start.cast()).ok_or(Errno::NOMEM)?,
            len,
        )))
    }

    /// Gives a range's pages back to the system. It reads as zeroes afterwards.
    pub(crate) fn discard(&self, offset: u64, len: usize) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // If it fails, the pages only stay until the file goes.
        let _ = rustix::fs::fallocate(&self.0, flags, offset, len as u64);
    }
}

pub(crate) struct Mapping(NonNull<[u8]>);

// SAFETY: it only owns the mapping, and never touches its bytes.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

// SAFETY: the mapping lies within a file that cannot shrink, and lasts until drop.
unsafe impl Segment for Mapping {
    #[inline]
    fn memory(&self) -> NonNull<[u8]> {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no one uses a segment after its drop.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}
