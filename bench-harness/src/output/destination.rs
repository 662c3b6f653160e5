//! A file that is replaced whole or not at all.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use transport::{Result, error};

#[derive(Clone)]
pub(crate) struct Destination(PathBuf);

impl Destination {
    /// Fails now if the file could not be written later, before any time is spent on its content.
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let destination = Destination(path.into());
        let checked = match fs::metadata(path) {
            _ if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                Err(io::ErrorKind::IsADirectory.into())
            }
            Ok(existing) if !existing.is_file() => Ok(()),
            _ => destination.draft().map(drop),
        };
        destination.explain(checked).map(|()| destination)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Whether writing it would replace something.
    pub(crate) fn is_taken(&self) -> bool {
        fs::metadata(&self.0).is_ok_and(|file| file.is_file() && file.len() > 0)
    }

    /// A name beside it that is not in use, such as `run.partial.json`.
    pub(crate) fn aside(&self) -> Self {
        let extension = self.0.extension().unwrap_or_default().to_string_lossy();
        let names = (1..).map(|number| {
            let mark = if number == 1 { "partial".into() } else { format!("partial-{number}") };
            self.0.with_extension(format!("{mark}.{extension}").trim_end_matches('.'))
        });
        Destination(names.into_iter().find(|name| !name.exists()).unwrap_or_default())
    }

    pub(crate) fn write(&self, text: &str) -> Result<()> {
        let plain = anstream::adapter::strip_str(text).to_string();
        let write = || match fs::metadata(&self.0) {
            // A pipe or a device cannot be replaced.
            Ok(existing) if !existing.is_file() => {
                OpenOptions::new().write(true).open(&self.0)?.write_all(plain.as_bytes())
            }
            existing => {
                let mut draft = self.draft()?;
                if let Ok(existing) = existing {
                    draft.as_file().set_permissions(existing.permissions())?;
                }
                draft.write_all(plain.as_bytes())?;
                draft.as_file().sync_all()?;
                Ok(draft.persist(self.real_path()).map(drop)?)
            }
        };
        self.explain(write())
    }

    /// Past symbolic links, which must stay links.
    fn real_path(&self) -> PathBuf {
        fs::canonicalize(&self.0).unwrap_or_else(|_| Path::new(".").join(&self.0))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.real_path().with_file_name("");
        let draft =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
        // The error's own text names the draft, which means nothing to the user.
        draft.map_err(|cause| cause.kind().into())
    }

    fn explain(&self, outcome: io::Result<()>) -> Result<()> {
        outcome.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => {
                error!(Invalid, "cannot write {}: there is no such folder", self.0.display())
            }
            _ => error!(Invalid, "cannot write {}: {cause}", self.0.display()),
        })
    }
}
