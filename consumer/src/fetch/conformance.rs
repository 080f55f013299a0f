//! The tests that every [`Fetcher`] must pass. Each one runs against a server inside the test.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use towpath_config::{BrokerConfig, Config};
use towpath_http::HttpClients;
use towpath_messaging::RequestError;
use towpath_platform::FileStat;
use towpath_wire::{Body, Cause, Hash, Packet, RequestRefusal};

use super::address_guard::{AddressPolicy, GuardedClients};
use super::broker::{BrokerFetcher, PacketClient, PacketRange, PacketWindow};
use super::delta::{self, DeltaBases};
use super::fetcher::{Fetcher, file_gone, read_chunks, read_range};
use super::http::{HttpFetcher, HttpTarget};
use super::memory::{MemoryFetcher, chunk_list, file_with, sample_content, unlimited_meter};
use super::rate_limiter::TrafficMeter;

const SIZE: u64 = 300_000;

#[tokio::test]
async fn the_memory_fetcher_conforms() {
    conforms(|content, meter| Arc::new(MemoryFetcher { content, meter })).await;
}

#[tokio::test]
async fn the_http_fetcher_conforms() {
    conforms(http_fetcher).await;
}

#[tokio::test]
async fn the_broker_fetcher_conforms() {
    conforms(|content, meter| {
        let window = PacketWindow::new(32_000, None);
        let producer = FakePacketServer {
            content,
            meter,
            window,
        };
        Arc::new(BrokerFetcher::new(
            Arc::new(producer),
            Hash::default(),
            file_gone,
        ))
    })
    .await;
}

/// `make` returns a fetcher of the given content. `None` is a content that is gone.
async fn conforms(make: impl Fn(Option<Bytes>, Arc<TrafficMeter>) -> Arc<dyn Fetcher>) {
    let content = sample_content(SIZE as usize);
    let meter = unlimited_meter();
    let fetcher = make(Some(content.clone()), meter.clone());
    reads_and_counts_ranges(&*fetcher, &content, &meter).await;
    lists_chunks_to_the_end(&*fetcher).await;
    fetches_little_for_a_delta(fetcher, &content, &meter).await;

    let gone = make(None, meter);
    assert_eq!(read_range(&*gone, 0..10, SIZE).await, Err(file_gone()));
    let listed = read_chunks(&*gone, 0, SIZE).await;
    assert_eq!(listed.err(), Some(file_gone()));
}

async fn reads_and_counts_ranges(fetcher: &dyn Fetcher, content: &Bytes, meter: &TrafficMeter) {
    for range in [0..SIZE, 0..1, 70_001..170_000, SIZE - 1..SIZE] {
        let before = meter.received_bytes();
        let stream = fetcher.range(range.clone(), SIZE).await.unwrap();
        assert!(!stream.starts_at_zero, "{range:?}");
        let bytes = stream.read_to_end(SIZE as usize).await.unwrap();
        let expected = content.slice(range.start as usize..range.end as usize);
        assert!(bytes == expected.to_vec(), "{range:?}");
        assert_eq!(meter.received_bytes() - before, range.end - range.start);
    }
}

async fn lists_chunks_to_the_end(fetcher: &dyn Fetcher) {
    let mut offset = 0;
    while offset < SIZE {
        for chunk in read_chunks(fetcher, offset, SIZE).await.unwrap() {
            offset += u64::from(chunk.length);
        }
    }
    assert_eq!(offset, SIZE);
}

async fn fetches_little_for_a_delta(
    fetcher: Arc<dyn Fetcher>,
    content: &Bytes,
    meter: &TrafficMeter,
) {
    let mut earlier = content.to_vec();
    earlier[150_000] ^= 1;
    let base = file_with(&earlier);
    let stat = FileStat::of(&base).unwrap();
    let wanted = stat.version(Hash::of(content));
    let bases = DeltaBases::new([(base, stat)].into_iter(), &wanted);

    let before = meter.received_bytes();
    let stream = delta::open(fetcher, bases, 0, SIZE).await.unwrap();
    assert!(stream.read_to_end(SIZE as usize).await.unwrap() == content.to_vec());
    assert!(meter.received_bytes() - before < SIZE / 3);
}

/// Stands in for a producer whose packets are smaller than the fetcher's.
struct FakePacketServer {
    content: Option<Bytes>,
    meter: Arc<TrafficMeter>,
    window: PacketWindow,
}

#[async_trait]
impl PacketClient for FakePacketServer {
    async fn request_packet(&self, request: PacketRange) -> Result<Body, RequestError> {
        let Some(content) = &self.content else {
            let refusal = RequestRefusal {
                reason: Cause::default(),
                gone: true,
            };
            return Err(RequestError::Refused("producer".parse().unwrap(), refusal));
        };
        let bytes = if request.wants_chunks {
            chunk_list(content, request.offset)
        } else {
            let start = request.offset as usize;
            content.slice(start..start + request.max_length.min(20_000) as usize)
        };
        Ok(Body::Packet(Packet::new(bytes, false)))
    }

    fn window(&self) -> &PacketWindow {
        &self.window
    }

    fn meter(&self) -> &TrafficMeter {
        &self.meter
    }
}

/// Starts a file server on a free loopback port, and returns a fetcher for its one file.
fn http_fetcher(content: Option<Bytes>, meter: Arc<TrafficMeter>) -> Arc<dyn Fetcher> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/file", listener.local_addr().unwrap());
    let listener = TcpListener::from_std(listener).unwrap();
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(answer_one_request(connection, content.clone()));
        }
    });

    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("towpath.toml");
    std::fs::write(&config, "node = 'n'").unwrap();
    let clients = HttpClients::new(&Config::load(&config).unwrap()).unwrap();
    let target = HttpTarget {
        url: url.parse().unwrap(),
        bearer_token: None,
        is_native: true,
        accepts_zstd: false,
    };
    let policy = AddressPolicy::new(&BrokerConfig::Embedded, &[]);
    let client = GuardedClients::default()
        .get(&clients, &target.url, None, policy)
        .unwrap();
    Arc::new(HttpFetcher::new(client, meter, target))
}

async fn answer_one_request(connection: TcpStream, content: Option<Bytes>) {
    let mut connection = BufReader::new(connection);
    let mut request = String::new();
    // The request ends with an empty line, which is two bytes long.
    while connection.read_line(&mut request).await.unwrap() > 2 {}
    let value_after = |prefix: &str| request.split_once(prefix)?.1.split_whitespace().next();
    let (status, body) = match (content, value_after("/chunks/"), value_after("bytes=")) {
        (None, ..) => (410, Bytes::new()),
        (Some(content), Some(offset), _) => (200, chunk_list(&content, offset.parse().unwrap())),
        (Some(content), None, Some(range)) => {
            let (first, last) = range.split_once('-').unwrap();
            let first: usize = first.parse().unwrap();
            let last: usize = last.parse().unwrap();
            (206, content.slice(first..=last))
        }
        (Some(content), None, None) => (200, content),
    };
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
    connection.write_all(head.as_bytes()).await.unwrap();
    connection.write_all(&body).await.unwrap();
}
