-- An air cargo terminal, for MySQL and MariaDB. postgres.sql has the same tables.

ALTER DATABASE CHARACTER SET utf8mb4;

CREATE TABLE region (
    id smallint unsigned AUTO_INCREMENT PRIMARY KEY,
    name varchar(40) NOT NULL UNIQUE,
    last_update timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)
);

CREATE TABLE airport (
    code char(3) PRIMARY KEY,
    region_id smallint unsigned NOT NULL,
    call_sign char(12) NOT NULL,
    location geometry NOT NULL /*!80003 SRID 3857 */,
    last_update timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
    SPATIAL INDEX (location),
    FOREIGN KEY (region_id) REFERENCES region (id) ON UPDATE CASCADE ON DELETE RESTRICT
);

-- A depot needs its chief, and each handler a depot. So neither row can come first.
CREATE TABLE depot (
    id int PRIMARY KEY,
    airport_code char(3) NOT NULL,
    chief_id int NOT NULL UNIQUE,
    last_update timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
    FOREIGN KEY (airport_code) REFERENCES airport (code) ON UPDATE CASCADE ON DELETE RESTRICT
);

CREATE TABLE handler (
    id int PRIMARY KEY,
    depot_id int NOT NULL,
    mentor_id int,
    badge varchar(20) NOT NULL UNIQUE,
    is_active tinyint(1) NOT NULL DEFAULT 1,
    photo mediumblob,
    hired_on date NOT NULL DEFAULT '2000-01-01',
    last_update timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
    FOREIGN KEY (depot_id) REFERENCES depot (id) ON UPDATE CASCADE ON DELETE RESTRICT,
    FOREIGN KEY (mentor_id) REFERENCES handler (id) ON DELETE SET NULL
);

ALTER TABLE depot ADD FOREIGN KEY (chief_id) REFERENCES handler (id) ON UPDATE CASCADE ON DELETE RESTRICT;

CREATE TABLE bay (
    id int PRIMARY KEY,
    region_id smallint unsigned NOT NULL,
    door int NOT NULL UNIQUE,
    FOREIGN KEY (region_id) REFERENCES region (id)
);

CREATE TABLE shipment (
    id int PRIMARY KEY,
    serial_no bigint NOT NULL AUTO_INCREMENT UNIQUE,
    waybill varchar(20) NOT NULL UNIQUE,
    origin char(3) NOT NULL,
    handler_id int,
    service enum('standard', 'express', 'mail', 'AOG') NOT NULL DEFAULT 'standard',
    handling set('cool', 'fragile', 'live animal', 'valuable'),
    tariff_year year,
    kilograms decimal(9, 2) NOT NULL CHECK (kilograms > 0),
    grams decimal(12, 2) GENERATED ALWAYS AS (kilograms * 1000) STORED,
    is_heavy tinyint(1) GENERATED ALWAYS AS (kilograms > 500) VIRTUAL,
    details json,
    goods text,
    booked_at datetime(6) NOT NULL DEFAULT '2000-01-01',
    last_update timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
    FOREIGN KEY (origin) REFERENCES airport (code) ON UPDATE CASCADE ON DELETE RESTRICT,
    FOREIGN KEY (handler_id) REFERENCES handler (id) ON UPDATE CASCADE ON DELETE SET NULL
);

-- Only the triggers of `shipment` write it.
CREATE TABLE shipment_search (
    shipment_id int PRIMARY KEY,
    waybill varchar(20) NOT NULL,
    goods text,
    FULLTEXT INDEX (waybill, goods)
);

CREATE TABLE commodity (
    id int PRIMARY KEY,
    name varchar(40) NOT NULL
);

CREATE TABLE content (
    shipment_id int,
    commodity_id int,
    pieces smallint NOT NULL,
    last_update timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
    PRIMARY KEY (shipment_id, commodity_id),
    FOREIGN KEY (shipment_id) REFERENCES shipment (id) ON UPDATE CASCADE ON DELETE CASCADE,
    FOREIGN KEY (commodity_id) REFERENCES commodity (id) ON UPDATE CASCADE ON DELETE CASCADE
);

-- A cascade reaches it through `content`.
CREATE TABLE inspection (
    shipment_id int,
    commodity_id int,
    stage enum('x-ray', 'customs', 'ramp'),
    has_passed tinyint(1) NOT NULL,
    PRIMARY KEY (shipment_id, commodity_id, stage),
    FOREIGN KEY (shipment_id, commodity_id) REFERENCES content (shipment_id, commodity_id)
        ON UPDATE CASCADE ON DELETE CASCADE
);

-- A partitioned table can have no foreign key here, so the triggers of `shipment` do the cascades.
CREATE TABLE charge (
    id int,
    due_on date,
    shipment_id int NOT NULL,
    region_id smallint unsigned NOT NULL,
    amount decimal(7, 2) NOT NULL,
    entered_at datetime(6) NOT NULL DEFAULT '2000-01-01',
    PRIMARY KEY (id, due_on),
    INDEX (shipment_id)
) PARTITION BY RANGE COLUMNS (due_on) (
    PARTITION charge_2025 VALUES LESS THAN ('2026-01-01'),
    PARTITION charge_2026 VALUES LESS THAN ('2027-01-01')
);

CREATE VIEW airport_load AS
SELECT airport.code, count(shipment.id) AS shipments, max(shipment.kilograms) AS heaviest
FROM airport LEFT JOIN shipment ON shipment.origin = airport.code
GROUP BY airport.code;

CREATE TRIGGER stamp_handler BEFORE INSERT ON handler FOR EACH ROW SET NEW.hired_on = current_date;
CREATE TRIGGER stamp_shipment BEFORE INSERT ON shipment FOR EACH ROW SET NEW.booked_at = now(6);
CREATE TRIGGER stamp_charge BEFORE INSERT ON charge FOR EACH ROW SET NEW.entered_at = now(6);

CREATE TRIGGER shipment_added AFTER INSERT ON shipment FOR EACH ROW
    INSERT INTO shipment_search VALUES (NEW.id, NEW.waybill, NEW.goods);

CREATE TRIGGER shipment_changed AFTER UPDATE ON shipment FOR EACH ROW BEGIN
    UPDATE shipment_search SET shipment_id = NEW.id, waybill = NEW.waybill, goods = NEW.goods WHERE shipment_id = OLD.id;
    IF NEW.id <> OLD.id THEN
        UPDATE charge SET shipment_id = NEW.id WHERE shipment_id = OLD.id;
    END IF;
END;

CREATE TRIGGER shipment_removed AFTER DELETE ON shipment FOR EACH ROW BEGIN
    DELETE FROM shipment_search WHERE shipment_id = OLD.id;
    DELETE FROM charge WHERE shipment_id = OLD.id;
END
