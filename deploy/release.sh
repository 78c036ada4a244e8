#!/bin/sh
# Builds a release archive for this host, and prints its path.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)

# Without changing folder, so that a relative CARGO_TARGET_DIR keeps its meaning.
in_workspace() {
    cargo "$@" --locked --manifest-path "$root/Cargo.toml"
}

binaries="berth-allocator berth-node-reconciler berth-pod-reconciler berth-cninode-reconciler
          berth-chaperon berth-certifier berth-sandbox kubectl-berth"
metadata=$(in_workspace metadata --no-deps --format-version 1)
target=$(printf '%s\n' "$metadata" | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
package=$(in_workspace pkgid --package berth-allocator)
host=$(rustc --print host-tuple)
name="berth-${package##*[@#]}-$host"

set --
for binary in $binaries; do set -- "$@" --bin "$binary"; done
in_workspace build --release --workspace "$@"

mkdir -p "$target/dist"
scratch=$(mktemp -d "$target/dist/.scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
folder="$scratch/$name"
mkdir "$folder"
# In one folder, because berth-sandbox looks for the others beside itself.
for binary in $binaries; do cp "$target/release/$binary" "$folder"; done
# At their paths in the repository, to which the manual and the chart's notes refer.
(cd "$root" && cp -R --parents LICENSE ./*.md docs ./*/README.md allocator/pool/README.md tests/*/README.md \
    deploy/helm deploy/iam-policy.json deploy/otel-collector.yaml proto/berth allocator/tests/samples "$folder")

# Moved into place, so that a failed run leaves no half archive.
tar -czf "$scratch/archive" -C "$scratch" "$name"
mv "$scratch/archive" "$target/dist/$name.tar.gz"
echo "$target/dist/$name.tar.gz"
