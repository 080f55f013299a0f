# shellcheck shell=bash
# What the scripts that start servers have in common.

# Prints the folder of RabbitMQ 4's scripts, which may not exist.
rabbitmq_4_bin() {
    echo "${RABBITMQ_4_BIN:-$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/rabbitmq4/lib/rabbitmq/sbin}"
}

# Prints so many free ports. They lie below the range that the system hands out by itself, so that
# none is taken while a server restarts.
free_ports() {
    python3 - "$1" <<'PYTHON'
import random, socket, sys
held = []
while len(held) < int(sys.argv[1]):
    probe = socket.socket()
    try:
        probe.bind(("127.0.0.1", random.randrange(20000, 32000)))
        held.append(probe)
    except OSError:
        pass
print(*(probe.getsockname()[1] for probe in held))
PYTHON
}

# Ends the process that the first line of a file names, and waits for that. A signal may follow.
end() {
    [[ -s $1 ]] || return 0
    local pid
    pid=$(head -n 1 "$1")
    kill -s "${2:-TERM}" "$pid" 2> /dev/null || true
    for _ in {1..300}; do
        [[ $(ps -o stat= -p "$pid") == [^Z]* ]] || break
        sleep 0.1
    done
    kill -9 "$pid" 2> /dev/null || true
    rm -f "$1"
}
