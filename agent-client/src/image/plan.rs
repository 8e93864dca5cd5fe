//! Collects changes to an image, resolving paths as the guest would.

use std::collections::HashMap;

use super::{
    Result,
    error::refuse,
    tree::{Access, Change, Content, Kind, MAX_FILE_BYTES, Node, Tree},
};

/// The kernel's limit on links in one path.
const MAX_LINKS: usize = 40;

/// The image as it will be once `changes` are applied.
pub struct Plan<'a> {
    tree: &'a dyn Tree,
    nodes: HashMap<String, Option<Node>>,
    pub changes: Vec<Change>,
    /// What the user should know.
    pub notes: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self { tree, nodes: HashMap::new(), changes: Vec::new(), notes: Vec::new() }
    }

    fn stat(&mut self, resolved: &str) -> Result<Option<Node>> {
        if resolved.is_empty() {
            return Ok(Some(Node { kind: Kind::Directory, access: Access::root(0o755) }));
        }
        if !self.nodes.contains_key(resolved) {
            let parent = self.stat(split(resolved).0)?;
            let reachable = parent.is_some_and(|parent| parent.kind == Kind::Directory);
            let node = if reachable { self.tree.stat(resolved)? } else { None };
            self.nodes.insert(resolved.to_owned(), node);
        }
        Ok(self.nodes[resolved].clone())
    }

    /// Follows every link, with the image as the root, which is spelled "". The end need not exist.
    pub fn resolve(&mut self, path: &str) -> Result<String> {
        let mut pending: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
        let (mut resolved, mut links) = (String::new(), 0);
        while let Some(name) = pending.pop() {
            match name.as_str() {
                "" | "." => {}
                ".." => resolved.truncate(split(&resolved).0.len()),
                _ if name.contains(|c: char| c.is_control() || c == '"') => {
                    refuse!("{path} in the image links to the unusable name {name:?}; fix the link")
                }
                _ => {
                    let next = format!("{resolved}/{name}");
                    let Some(Node { kind: Kind::Link { target }, .. }) = self.stat(&next)? else {
                        resolved = next;
                        continue;
                    };
                    links += 1;
                    if links > MAX_LINKS {
                        refuse!("{path} in the image is a loop of symbolic links; fix the links");
                    }
                    if target.starts_with('/') {
                        resolved.clear();
                    }
                    pending.extend(target.rsplit('/').map(str::to_owned));
                }
            }
        }
        Ok(resolved)
    }

    /// What `path` leads to.
    pub fn node(&mut self, path: &str) -> Result<Option<Node>> {
        let resolved = self.resolve(path)?;
        self.stat(&resolved)
    }

    /// The first of `paths` that leads anywhere.
    pub fn first<'p>(&mut self, paths: &[&'p str]) -> Result<Option<&'p str>> {
        for path in paths {
            if self.node(path)?.is_some() {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Whether the name is taken, if only by a dangling link.
    pub fn has(&mut self, path: &str) -> Result<bool> {
        let (parent, name) = split(path);
        let parent = self.resolve(parent)?;
        Ok(self.stat(&format!("{parent}/{name}"))?.is_some())
    }

    /// The file as it was before the plan.
    pub fn read(&mut self, path: &str) -> Result<Option<Vec<u8>>> {
        let resolved = self.resolve(path)?;
        match self.stat(&resolved)?.map(|node| node.kind) {
            None => Ok(None),
            Some(Kind::File { size }) if size <= MAX_FILE_BYTES => {
                self.tree.read(&resolved).map(Some)
            }
            Some(_) => refuse!("{path} in the image must be a regular file of at most 256 MiB"),
        }
    }

    pub fn read_text(&mut self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(path)?.unwrap_or_default()).into_owned())
    }

    /// Makes the directory and its parents where they are missing, and returns its resolved path.
    pub fn directory(&mut self, path: &str, access: Access) -> Result<String> {
        let resolved = self.resolve(path)?;
        match self.stat(&resolved)?.map(|node| node.kind) {
            Some(Kind::Directory) => {}
            Some(_) => refuse!("{path} in the image is not a directory; move it away"),
            None => self.put(&resolved, Some(Content::Directory), access)?,
        }
        Ok(resolved)
    }

    /// Adds lines to the file that `path` leads to, which keeps its mode and owner.
    pub fn append(&mut self, path: &str, lines: &str) -> Result<()> {
        let access = self.node(path)?.map_or(Access::root(0o644), |node| node.access);
        let mut bytes = self.read(path)?.unwrap_or_default();
        if bytes.last().is_some_and(|last| *last != b'\n') {
            bytes.push(b'\n');
        }
        bytes.extend(lines.as_bytes());
        let resolved = self.resolve(path)?;
        self.put(&resolved, Some(Content::File(bytes)), access)
    }

    /// Writes a file of root's.
    pub fn file(&mut self, path: &str, bytes: impl Into<Vec<u8>>, mode: u32) -> Result<()> {
        self.put(path, Some(Content::File(bytes.into())), Access::root(mode))
    }

    /// Writes a file of root's, unless the image has its own.
    pub fn default_file(&mut self, path: &str, text: &str, mode: u32) -> Result<()> {
        if self.has(path)? { Ok(()) } else { self.file(path, text, mode) }
    }

    /// Makes a link, unless the name is taken.
    pub fn default_link(&mut self, path: &str, target: &str) -> Result<()> {
        if self.has(path)? {
            return Ok(());
        }
        self.put(path, Some(Content::Link(target.to_owned())), Access::root(0o777))
    }

    pub fn remove(&mut self, path: &str) -> Result<()> {
        if self.has(path)? { self.put(path, None, Access::root(0)) } else { Ok(()) }
    }

    /// Replaces the name itself, never what it links to. An identical file is left alone.
    fn put(&mut self, path: &str, content: Option<Content>, access: Access) -> Result<()> {
        let (parent, name) = split(path);
        let path = format!("{}/{name}", self.directory(parent, Access::root(0o755))?);
        let kind = content.as_ref().map(|content| match content {
            Content::Directory => Kind::Directory,
            Content::File(bytes) => Kind::File { size: bytes.len() as u64 },
            Content::Link(target) => Kind::Link { target: target.clone() },
        });
        let old = self.stat(&path)?;
        if let Some(old) = &old {
            if old.kind == Kind::Directory {
                refuse!("{path} in the image is a directory; move it away");
            }
            if let Some(Content::File(bytes)) = &content
                && (Some(&old.kind), old.access) == (kind.as_ref(), access)
                && self.tree.read(&path)? == *bytes
            {
                return Ok(());
            }
        }
        self.nodes.insert(path.clone(), kind.map(|kind| Node { kind, access }));
        self.changes.push(Change { path, content, access, replaces: old.is_some() });
        Ok(())
    }
}

/// A path's directory and last name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or_default()
}
