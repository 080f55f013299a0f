-- What each branch's own application keeps. Times are Beijing time, and -9999 is a gauge that did not answer.
PRAGMA journal_mode = WAL;
CREATE TABLE station (id TEXT PRIMARY KEY, name TEXT, keeper_phone TEXT);
CREATE TABLE rainfall (station_id TEXT, measured_at DATETIME, tenths INT, PRIMARY KEY (station_id, measured_at));
