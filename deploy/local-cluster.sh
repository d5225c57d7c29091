#!/usr/bin/env bash
# Runs SeaweedFS, etcd and three Tarn nodes on loopback until it is interrupted, and then deletes their data.
#
# It needs weed, etcd and curl on the PATH, and builds Tarn unless $TARN_BIN names a binary.
# It takes 16 ports from $TARN_FIRST_PORT, which is 7420 unless set.
set -euo pipefail

for program in weed etcd curl; do
	command -v "$program" >/dev/null || { echo "$program must be on the PATH. conda-forge has seaweedfs, etcd and curl." >&2 && exit 1; }
done

host=127.0.0.1
first=${TARN_FIRST_PORT:-7420}
etcd=$host:$((first + 6)) etcd_peer=$host:$((first + 7)) s3_port=$((first + 8))
dir=$(mktemp -d "${TMPDIR:-/tmp}/tarn-cluster.XXXXXX")

# The data goes too, so nothing needs a clean shutdown.
stop() {
	local child
	for child in $(jobs -p); do kill -KILL "$child" || true; done
	wait
	rm -rf "$dir"
} 2>/dev/null
trap stop EXIT
trap 'exit 0' INT TERM HUP

# start NAME COMMAND... leaves its process id in $!.
start() { (cd "$dir" && exec "${@:2}") </dev/null >"$dir/$1.log" 2>&1 & }

# await NAME PID PROBE... repeats the probe for as long as the process runs, up to two minutes.
await() {
	local deadline=$((SECONDS + 120))
	until "${@:3}" >/dev/null 2>&1; do
		if ! kill -0 "$2" 2>/dev/null || ((SECONDS > deadline)); then
			echo "$1 has not started. Its log ends with:" >&2 && tail -n 20 "$dir/$1.log" >&2 && exit 1
		fi
		sleep 0.2
	done
}

request() { curl --silent --fail --noproxy '*' --max-time 30 "$@"; }

put() { request --request PUT --aws-sigv4 aws:amz:us-east-1:s3 --user dummy:dummy --header x-amz-content-sha256:UNSIGNED-PAYLOAD "$@"; }

# SeaweedFS answers some seconds before it can store objects.
fill_bucket() {
	put "$AWS_ENDPOINT_URL/tarn" || true # An earlier try may have made it.
	put --header content-type:text/plain --data ready "$AWS_ENDPOINT_URL/tarn/ready-[1-4]" --fail-early
}

tarn=${TARN_BIN:-$dir/tarn}
[[ -n ${TARN_BIN:-} ]] || (echo "Building Tarn." && cd "$(dirname "$0")/.." && CGO_ENABLED=0 go build -o "$tarn" ./cmd/tarn)
tarn=$(command -v "$tarn") || { echo "\$TARN_BIN names no program." >&2 && exit 1; }
[[ $tarn == /* ]] || tarn=$PWD/$tarn

# The user's own settings must not lead the nodes to another store or catalog.
for name in "${!AWS_@}" "${!TARN_@}" "${!ETCD_@}"; do unset "$name"; done
aws=("AWS_ENDPOINT_URL=http://$host:$s3_port" AWS_REGION=us-east-1 AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy)
export "${aws[@]}" AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null AWS_EC2_METADATA_DISABLED=true

echo "Starting SeaweedFS and etcd, with logs in $dir."
echo '{"identities": [{"name": "local", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Admin"]}]}' >"$dir/s3.json"
ports=() port=$s3_port
for part in s3 master volume filer; do
	ports+=("-$part.port=$port" "-$part.port.grpc=$((port + 1))")
	port=$((port + 2))
done
start weed weed server -s3 -dir="$dir" -ip=$host -ip.bind=$host "${ports[@]}" -s3.port.iceberg=0 -s3.config=s3.json \
	-master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=64 -filer.localSocket=filer.sock -s3.localSocket=s3.sock
weed_pid=$!
start etcd etcd --data-dir etcd --auto-compaction-retention=1h --listen-client-urls "http://$etcd" --advertise-client-urls "http://$etcd" \
	--listen-peer-urls "http://$etcd_peer" --initial-advertise-peer-urls "http://$etcd_peer" --initial-cluster "default=http://$etcd_peer"
await etcd $! request "http://$etcd/health"
await weed $weed_pid fill_bucket

servers='' pids=''
for n in 1 2 3; do
	port=$((first + 2 * (n - 1)))
	start "n$n" "$tarn" serve --dir "n$n" --node-id "n$n" --listen "$host:$port" --http "$host:$((port + 1))" \
		--lake s3://tarn/lake --changelog s3://tarn/changelog --etcd "$etcd"
	await "n$n" $! grep -q msg=serving "$dir/n$n.log"
	servers+=${servers:+,}$host:$port pids+=" $!"
done

cat <<TEXT

Three nodes are serving. In another terminal:

  export TARN_SERVER=$servers
  export ${aws[*]}
  printf 'id,item\n1,kettle\n2,lamp\n' | $tarn upsert orders - --key id --buckets 3
  $tarn scan orders
  $tarn cluster status

The status page is at http://$host:$((first + 1)). To see a failover, kill one of the processes$pids.
Ctrl-C stops everything, and deletes the data.
TEXT
wait
