#!/usr/bin/env bash
# Make a private authority, and a certificate for each name. Run it again to add names.
# Usage: make-certificates.sh FOLDER NAME...    such as: make-certificates.sh certificates cluster alice
set -euo pipefail
if [ $# -lt 2 ]; then
    echo "usage: $0 FOLDER NAME..." >&2
    exit 2
fi
umask 077
mkdir -p "$1"
cd "$1"
shift

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
quietly() {
    local said
    said=$("$@" 2>&1) || { echo "$said" >&2; exit 1; }
}

if [ ! -e ca.pem ]; then
    quietly openssl req -x509 "${new_key[@]}" -days 1825 -subj "/CN=sft-dask authority" \
        -addext "keyUsage=critical,keyCertSign,cRLSign" -keyout ca.key -out ca.pem
fi
for name in "$@"; do
    if [[ ! $name =~ ^[A-Za-z0-9][A-Za-z0-9._-]*$ || -e $name.pem ]]; then
        echo "$name: a name must be new, and hold only letters, digits, dots, dashes and underscores" >&2
        exit 2
    fi
    quietly openssl req -new "${new_key[@]}" -subj "/CN=$name" -keyout "$name.key" -out "$name.csr"
    # Workers both accept and open connections, so each certificate serves both ends.
    quietly openssl x509 -req -in "$name.csr" -CA ca.pem -CAkey ca.key -days 365 -out "$name.pem" \
        -set_serial "0x$(openssl rand -hex 16)" \
        -extfile <(printf '%s\n' basicConstraints=CA:FALSE keyUsage=critical,digitalSignature \
            extendedKeyUsage=serverAuth,clientAuth authorityKeyIdentifier=keyid)
    rm "$name.csr"
    echo "$PWD/$name.pem"
done
