//! The pinned programs that the sandbox runs, fetched once from conda-forge.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};

struct Package {
    programs: &'static [&'static str],
    file: &'static str,
    sha256: &'static str,
}

const PACKAGES: [Package; 7] = [
    Package {
        programs: &["kube-apiserver", "kube-scheduler", "kube-controller-manager"],
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    },
    Package {
        programs: &["etcd"],
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    },
    Package {
        programs: &["kubectl"],
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    },
    Package {
        programs: &["grpcurl"],
        file: "grpcurl-1.9.3-ha8f183a_1.conda",
        sha256: "b530fbffe1789d187be1679353475913514f7e206c96a416d39dfb578af34346",
    },
    Package {
        programs: &["helm"],
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    },
    Package {
        programs: &["buf"],
        file: "buf-1.66.0-ha8f183a_0.conda",
        sha256: "7c6ee35d348ab57625507cb136b87a224730d93d9aa86d3387d29532a243418f",
    },
    Package {
        programs: &["prometheus"],
        file: "prometheus-2.34.0-ha8f183a_0.tar.bz2",
        sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
    },
];

/// The oldest Kubernetes that Berth supports, which `BERTH_KUBERNETES=1.30` selects.
const OLDEST_KUBERNETES: Package = Package {
    programs: PACKAGES[0].programs,
    file: "kubernetes-server-1.30.3-haa56f51_0.conda",
    sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
};

fn packages() -> anyhow::Result<Vec<&'static Package>> {
    match std::env::var("BERTH_KUBERNETES").unwrap_or_default().trim() {
        "" | "1.34" => Ok(PACKAGES.iter().collect()),
        "1.30" => Ok([&OLDEST_KUBERNETES].into_iter().chain(&PACKAGES).collect()),
        other => bail!("BERTH_KUBERNETES is {other:?}: expected 1.30 or 1.34"),
    }
}

/// The path of `program`: in `$KUBEBUILDER_ASSETS` if it is there, else in the cache.
pub async fn path(program: &'static str) -> anyhow::Result<PathBuf> {
    let supplied = std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(program));
    if let Some(supplied) = supplied
        && supplied.exists()
    {
        return Ok(supplied);
    }
    let is_pinned_platform = cfg!(all(target_os = "linux", target_arch = "x86_64"));
    ensure!(
        is_pinned_platform,
        "on this platform, put {program} in a folder and name that in KUBEBUILDER_ASSETS"
    );
    let package = packages()?
        .into_iter()
        .find(|package| package.programs.contains(&program))
        .context("not a pinned program")?;
    let home_cache = || std::env::home_dir().map(|home| home.join(".cache"));
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(home_cache)
        .context("set HOME or XDG_CACHE_HOME")?;
    let folder = cache.join("berth/tools").join(package.file);
    if !folder.exists() {
        fetch(package, &folder)
            .await
            .with_context(|| format!("cannot fetch {} from conda-forge", package.file))?;
    }
    Ok(folder.join(program))
}

async fn fetch(package: &'static Package, folder: &Path) -> anyhow::Result<()> {
    let cache = folder.parent().context("the cache has a folder")?;
    fs::create_dir_all(cache)?;
    let lock = File::create(folder.with_extension("lock"))?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    if folder.exists() {
        return Ok(());
    }
    let scratch = tempfile::tempdir_in(cache)?;
    let [archive, unpacked, kept] = [package.file, "unpacked", "kept"].map(|name| scratch.path().join(name));
    download(package, &archive).await?;
    let destination = unpacked.clone();
    let extracted =
        tokio::task::spawn_blocking(move || rattler_package_streaming::fs::extract(&archive, &destination))
            .await??;
    let digest: String = extracted.sha256.iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(digest == package.sha256, "its SHA-256 is {digest}, not the pinned {}", package.sha256);
    fs::create_dir(&kept)?;
    for program in package.programs {
        fs::rename(unpacked.join("bin").join(program), kept.join(program))?;
    }
    Ok(fs::rename(kept, folder)?)
}

async fn download(package: &Package, to: &Path) -> anyhow::Result<()> {
    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::new()))?;
    let client = reqwest::Client::builder().read_timeout(Duration::from_secs(120)).build()?;
    let mut response = client
        .get(channel.platform_url(Subdir::Linux64).join(package.file)?)
        .send()
        .await?
        .error_for_status()?;
    eprintln!("Downloading {} ...", package.file);
    let style = ProgressStyle::with_template("{msg:45} {bar:25} {bytes}/{total_bytes}")?;
    let progress =
        ProgressBar::new(response.content_length().unwrap_or(0)).with_style(style).with_message(package.file);
    let mut file = progress.wrap_write(File::create(to)?);
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
    }
    progress.finish();
    Ok(())
}

/// The API server and etcd are most of what the tests cost, and these save a third of that. The benchmark, which is
/// a release build, leaves Go's defaults.
pub(crate) fn go_settings() -> impl Iterator<Item = (String, String)> {
    let settings = [("GOGC", "400"), ("GOMAXPROCS", "1")].into_iter().filter(|_| cfg!(debug_assertions));
    settings.map(|(name, value)| (name.to_owned(), value.to_owned()))
}
