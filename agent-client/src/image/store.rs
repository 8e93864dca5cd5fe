//! The images that `guestctl image build` has made, by name.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{
    ImageError, Installer, Recipe, Result,
    error::{IoContext, refuse},
    files,
};

/// The image that a sandbox gets unless it names another.
pub const DEFAULT_IMAGE: &str = "debian";

const FORMAT: u32 = 1;
const MANIFEST: &str = "image.json";
/// How many bootstrapped systems are kept for later builds.
const KEPT_BASES: usize = 3;

/// A raw ext4 disk, with the kernel and initrd that boot it.
///
/// Its files are replaced, never rewritten: hard links to them stay valid as an overlay's base.
#[derive(Clone, Debug, Serialize)]
pub struct Image {
    /// Its name in the store.
    pub name: String,
    /// Changes whenever a build changes the image.
    pub id: String,
    /// When it was built, in RFC 3339.
    pub built: String,
    /// The packages beyond the standard ones.
    pub packages: Vec<String>,
    /// The space that its disk takes on the host.
    pub used_bytes: u64,
    /// The disk.
    pub disk: PathBuf,
    /// The kernel, unpacked.
    pub kernel: PathBuf,
    /// The initrd, which understands `root=`, `init=` and `ro`.
    pub initrd: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    id: String,
    built: String,
    packages: Vec<String>,
}

/// A directory of images.
#[derive(Clone, Debug)]
pub struct ImageStore {
    /// Holds a directory for each image.
    pub images: PathBuf,
    /// Holds Debian as bootstrapped, without the agent. Stores may share it.
    pub bases: PathBuf,
}

impl ImageStore {
    /// The user's store, under `$GUESTD_HOME`.
    pub fn open() -> Result<Self> {
        Ok(Self::at(&crate::home().doing("find", "$GUESTD_HOME")?))
    }

    /// The store under `home`.
    pub fn at(home: &Path) -> Self {
        Self { images: home.join("images"), bases: home.join("bases") }
    }

    /// The image of this name.
    pub fn get(&self, name: &str) -> Result<Image> {
        read(&self.directory(name)?)?.ok_or_else(|| ImageError::NotFound(name.to_owned()))
    }

    /// Every image, by name.
    pub fn list(&self) -> Result<Vec<Image>> {
        entries(&self.images)?.iter().filter_map(|entry| read(entry).transpose()).collect()
    }

    /// Builds the image `name`, unless it holds this recipe and agent already. Debian is
    /// bootstrapped once for each recipe, and again if `fresh`; a new agent takes seconds.
    pub fn build(
        &self,
        name: &str,
        recipe: &Recipe,
        installer: &Installer,
        fresh: bool,
        progress: &dyn Fn(&str),
    ) -> Result<Image> {
        let directory = self.directory(name)?;
        let agent = installer.read_agent()?;
        let _bases_lock = lock(&self.bases, progress)?;
        let base = self.locked_base(recipe, fresh, progress)?;
        let settings = format!("{}{:?}{:?}", base.id, (installer.sudo, installer.init), files::ALL);
        let id = blake3::Hasher::new().update(&agent).update(settings.as_bytes()).finalize();
        let id = &id.to_hex()[..16];
        if let Some(image) = read(&directory).ok().flatten().filter(|image| image.id == id) {
            return Ok(image);
        }
        progress("adding the agent");
        publish(&directory, id, recipe, |new| {
            installer.install_on_disk(&base.disk, &new.join("disk.raw"))?;
            for (from, name) in [(&base.kernel, "kernel"), (&base.initrd, "initrd")] {
                fs::copy(from, new.join(name)).doing("copy", from)?;
            }
            Ok(())
        })
    }

    /// Debian as `recipe` makes it, without the agent.
    pub fn base(&self, recipe: &Recipe, progress: &dyn Fn(&str)) -> Result<Image> {
        let _lock = lock(&self.bases, progress)?;
        self.locked_base(recipe, false, progress)
    }

    fn locked_base(&self, recipe: &Recipe, fresh: bool, progress: &dyn Fn(&str)) -> Result<Image> {
        let directory = self.bases.join(recipe.key());
        if let Some(base) = read(&directory).ok().flatten().filter(|_| !fresh) {
            let _ = File::open(&directory).and_then(|used| used.set_modified(SystemTime::now()));
            return Ok(base);
        }
        let id = guestd_proto::random_id();
        let base = publish(&directory, &id, recipe, |new| recipe.bootstrap(new, progress))?;
        let mut by_use = entries(&self.bases)?;
        by_use.sort_by_key(|base| base.metadata().and_then(|base| base.modified()).ok());
        for unused in by_use.iter().rev().skip(KEPT_BASES) {
            fs::remove_dir_all(unused).doing("remove", unused)?;
        }
        Ok(base)
    }

    fn directory(&self, name: &str) -> Result<PathBuf> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=64).contains(&name.len()) || name.starts_with('.') || !name.chars().all(allowed) {
            refuse!("{name:?} cannot name an image; use up to 64 letters, digits, '.', '_' or '-'");
        }
        Ok(self.images.join(name))
    }
}

fn lock(directory: &Path, progress: &dyn Fn(&str)) -> Result<File> {
    fs::create_dir_all(directory).doing("create", directory)?;
    let file = File::open(directory).doing("open", directory)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        progress("waiting for another build");
    }
    file.lock().doing("lock", directory)?;
    Ok(file)
}

/// The finished images in `directory`, sorted.
fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let listing = match directory.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.doing("read", directory)?.flatten(),
    };
    let finished = listing.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = finished.map(|entry| entry.path()).filter(|p| p.is_dir()).collect();
    paths.sort();
    Ok(paths)
}

fn read(directory: &Path) -> Result<Option<Image>> {
    let path = directory.join(MANIFEST);
    let manifest = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes.doing("read", &path)?),
    };
    let Ok(Manifest { format: FORMAT, id, built, packages }) = manifest else {
        refuse!("{path:?} is damaged or from another version; run `guestctl image build` again");
    };
    let disk = directory.join("disk.raw");
    Ok(Some(Image {
        name: directory.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        id,
        built,
        packages,
        used_bytes: disk.metadata().doing("examine", &disk)?.blocks() * 512,
        disk,
        kernel: directory.join("kernel"),
        initrd: directory.join("initrd"),
    }))
}

/// Has `fill` make an image's files, and only then puts them in `directory`'s place. The caller
/// holds the lock, so what a killed build has left can go.
fn publish(
    directory: &Path,
    id: &str,
    recipe: &Recipe,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<Image> {
    let unfinished = directory.with_file_name(".unfinished");
    let (new, old) = (unfinished.join("new"), unfinished.join("old"));
    let _ = fs::remove_dir_all(&unfinished);
    fs::create_dir_all(&new).doing("create", &new)?;
    // The unpacked tree holds setuid programs.
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    fs::set_permissions(&unfinished, private).doing("protect", &unfinished)?;
    let published = fill(&new).and_then(|()| {
        let built = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let packages = recipe.packages.clone();
        let manifest = Manifest { format: FORMAT, id: id.to_owned(), built, packages };
        let json = serde_json::to_vec_pretty(&manifest).expect("strings and numbers");
        fs::write(new.join(MANIFEST), json).doing("write in", &new)?;
        for name in ["disk.raw", "kernel", "initrd", MANIFEST] {
            File::open(new.join(name)).and_then(|file| file.sync_all()).doing("write in", &new)?;
        }
        let _ = fs::rename(directory, old);
        fs::rename(&new, directory).doing("replace", directory)
    });
    let _ = fs::remove_dir_all(&unfinished);
    published?;
    read(directory)?.ok_or_else(|| ImageError::NotFound(directory.display().to_string()))
}
