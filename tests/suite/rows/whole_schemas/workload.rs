//! The terminal's application: it fills the source, and then changes it at random.

use fastrand::Rng;

use crate::harness::Engine::*;
use crate::harness::*;

/// Their ids run from 1, and never change.
const REGIONS: u32 = 4;

/// Every kind of change. Each one finds rows to act on, whichever came before it.
const CHANGES: [fn(&mut Application); 17] = [
    Application::book_shipment,
    Application::edit_shipments,
    Application::edit_master_data,
    Application::cancel_shipments,
    Application::renumber_shipment,
    Application::exchange_shipment_keys,
    Application::recode_airport,
    Application::replace_commodity,
    Application::renumber_depot,
    Application::replace_depot,
    Application::replace_chief,
    Application::exchange_mentors,
    Application::exchange_unique_values,
    Application::rotate_doors,
    Application::write_to_partitions,
    Application::truncate_partition,
    Application::truncate_inspections,
];

pub(super) struct Application {
    engine: Engine,
    session: Session,
    rng: Rng,
    last_number: u32,
}

impl Application {
    /// `database` has the schema, and no rows.
    pub(super) fn fill(database: &Database, seed: u64) -> Self {
        let mut application = Self {
            engine: database.engine,
            session: database.connect(),
            rng: Rng::with_seed(seed),
            last_number: 0,
        };
        application.run("BEGIN");
        for region in 1..=REGIONS {
            application.run(&format!(
                "INSERT INTO region (name) VALUES ('区域 {region}')"
            ));
        }
        (0..8).for_each(|_| application.add_airport());
        (0..16).for_each(|_| application.add_commodity());
        (0..8).for_each(|_| application.add_bay());
        (0..6).for_each(|_| application.open_depot());
        (0..150).for_each(|_| application.book_shipment());
        application.run("COMMIT");
        application
    }

    /// Makes each kind of change once, in a random order.
    pub(super) fn change_everything(&mut self) {
        let mut changes = CHANGES;
        self.rng.shuffle(&mut changes);
        changes.iter().for_each(|change| change(self));
    }

    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.session.run(sql);
    }

    /// One that no key or unique column has had.
    fn number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    /// So many of the values that a query gives, none twice.
    #[track_caller]
    fn pick<const COUNT: usize>(&mut self, query: &str) -> [String; COUNT] {
        let mut values = self.session.run(query);
        values.sort();
        self.rng.shuffle(&mut values);
        values.truncate(COUNT);
        values
            .try_into()
            .unwrap_or_else(|_| panic!("too few rows: {query}"))
    }

    fn one_of(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }

    fn airport_code(&mut self) -> String {
        format!("{:03X}", self.number())
    }

    fn point(&mut self) -> String {
        let [east, north] = [(); 2].map(|()| (self.rng.f64() - 0.5) * 1e7);
        format!("ST_GeomFromText('POINT({east} {north})', 3857)")
    }

    fn photo(&mut self) -> String {
        let bytes = hex::encode(noise(self.rng.u64(..), self.rng.usize(..3 * KIB)));
        if self.engine == Postgres {
            format!("'\\x{bytes}'")
        } else {
            format!("x'{bytes}'")
        }
    }

    fn amount(&mut self) -> String {
        format!("{}.{:02}", self.rng.u32(1..1000), self.rng.u32(..100))
    }

    /// Values for `service`, `handling`, `tariff_year`, `kilograms`, `details` and `goods`.
    fn description(&mut self) -> [String; 6] {
        let service = self.one_of(&["'standard'", "'express'", "'mail'", "'AOG'"]);
        let codes = ["cool", "fragile", "live animal", "valuable"]
            .into_iter()
            .filter(|_| self.rng.bool());
        let codes = Vec::from_iter(codes).join(",");
        let handling = if self.engine == Postgres {
            format!("'{{{codes}}}'")
        } else {
            format!("'{codes}'")
        };
        let year = self.one_of(&["NULL", "1950", "2026", "2100"]);
        let details = match self.rng.u32(..5) {
            0 => "NULL".into(),
            _ => format!(
                r#"'{{"uld": "集装箱", "legs": [{}, 2.5, null], "dg": false}}'"#,
                self.rng.u32(..)
            ),
        };
        let goods = self.one_of(&[
            "NULL",
            "''",
            "'cut flowers '",
            "'鲜花 🌷'",
            "'captain''s \"spare\" parts\\n'",
        ]);
        [
            service.into(),
            handling,
            year.into(),
            self.amount(),
            details,
            goods.into(),
        ]
    }

    fn add_airport(&mut self) {
        let code = self.airport_code();
        let region = self.rng.u32(1..=REGIONS);
        let point = self.point();
        self.run(&format!(
            "INSERT INTO airport (code, region_id, call_sign, location) VALUES ('{code}', {region}, 'Tower {code}', {point})"
        ));
    }

    fn add_commodity(&mut self) {
        let id = self.number();
        self.run(&format!(
            "INSERT INTO commodity VALUES ({id}, 'commodity {id}')"
        ));
    }

    fn add_bay(&mut self) {
        let id = self.number();
        self.run(&format!(
            "INSERT INTO bay VALUES ({id}, {}, {id})",
            id % REGIONS + 1
        ));
    }

    /// Runs two statements, neither of which the foreign keys allow without the other.
    fn run_as_one(&mut self, first: &str, second: &str) {
        self.run(&match self.engine {
            Postgres => format!("WITH first AS ({first}) {second}"),
            _ => {
                format!("SET foreign_key_checks = 0; {first}; {second}; SET foreign_key_checks = 1")
            }
        });
    }

    /// With a chief and two more handlers. A mentor's id is above that of the one who is mentored.
    fn open_depot(&mut self) {
        let [depot, junior, senior, chief] = [(); 4].map(|()| self.number());
        let [airport] = self.pick("SELECT code FROM airport");
        let photo = self.photo();
        let insert = "INSERT INTO handler (id, depot_id, mentor_id, badge, photo) VALUES";
        self.run_as_one(
            &format!("INSERT INTO depot (id, airport_code, chief_id) VALUES ({depot}, '{airport}', {chief})"),
            &format!("{insert} ({chief}, {depot}, NULL, 'B{chief}', {photo})"),
        );
        self.run(&format!(
            "{insert} ({senior}, {depot}, {chief}, 'B{senior}', NULL), ({junior}, {depot}, {senior}, 'B{junior}', NULL)"
        ));
    }

    fn book_shipment(&mut self) {
        let id = self.number();
        let [origin] = self.pick("SELECT code FROM airport");
        let [handler] = self.pick("SELECT id FROM handler");
        let [first, second] = self.pick("SELECT id FROM commodity");
        let description = self.description().join(", ");
        let charges = [2025, 2026]
            .map(|year| self.charge(year, &id.to_string()))
            .join(", ");
        self.run(&format!(
            "INSERT INTO shipment (id, waybill, origin, handler_id, service, handling, tariff_year, kilograms, details, goods)
                VALUES ({id}, '999-{id:08}', '{origin}', {handler}, {description});
            INSERT INTO content (shipment_id, commodity_id, pieces) VALUES ({id}, {first}, 1), ({id}, {second}, 2);
            INSERT INTO inspection VALUES ({id}, {first}, 'x-ray', true), ({id}, {first}, 'customs', false), ({id}, {second}, 'ramp', true);
            INSERT INTO charge {CHARGE_COLUMNS} VALUES {charges}"
        ));
    }

    fn charge(&mut self, year: u32, shipment: &str) -> String {
        let id = self.number();
        format!(
            "({id}, '{year}-0{}-15', {shipment}, {}, {})",
            id % 9 + 1,
            id % REGIONS + 1,
            self.amount()
        )
    }

    fn edit_shipments(&mut self) {
        let ids = self.pick::<10>("SELECT id FROM shipment").join(", ");
        let [service, handling, year, kilograms, details, goods] = self.description();
        self.run(&format!(
            "BEGIN;
            UPDATE shipment SET service = {service}, handling = {handling}, tariff_year = {year}, kilograms = {kilograms},
                details = {details}, goods = {goods} WHERE id IN ({ids});
            UPDATE content SET pieces = pieces + 1 WHERE shipment_id IN ({ids});
            UPDATE inspection SET has_passed = NOT has_passed WHERE shipment_id IN ({ids});
            COMMIT"
        ));
    }

    fn edit_master_data(&mut self) {
        let number = self.number();
        let [airport] = self.pick("SELECT code FROM airport");
        let [handler] = self.pick("SELECT id FROM handler");
        let point = self.point();
        let photo = self.photo();
        self.run(&format!(
            "UPDATE region SET name = 'region {number}' WHERE id = {};
            UPDATE airport SET call_sign = '塔台 {number}', location = {point} WHERE code = '{airport}';
            UPDATE handler SET is_active = NOT is_active, photo = {photo} WHERE id = {handler}",
            number % REGIONS + 1
        ));
    }

    fn cancel_shipments(&mut self) {
        let ids = self.pick::<3>("SELECT id FROM shipment").join(", ");
        self.run(&format!("DELETE FROM shipment WHERE id IN ({ids})"));
    }

    /// The new row has the unique values of the old one, and its children.
    fn renumber_shipment(&mut self) {
        let [old] = self.pick("SELECT DISTINCT shipment_id FROM inspection");
        let new = self.number();
        self.run(&format!("UPDATE shipment SET id = {new} WHERE id = {old}"));
    }

    fn exchange_shipment_keys(&mut self) {
        self.exchange("shipment", "id");
    }

    fn exchange_unique_values(&mut self) {
        self.exchange("shipment", "waybill");
        self.exchange("handler", "badge");
    }

    /// Two rows exchange their values of a unique column, by way of a third value.
    fn exchange(&mut self, table: &str, column: &str) {
        let [one, other] = self.pick(&format!("SELECT {column} FROM {table}"));
        let change = |from: &str, to: &str| {
            format!("UPDATE {table} SET {column} = '{to}' WHERE {column} = '{from}'")
        };
        self.run(
            &[
                "BEGIN",
                &change(&one, "0"),
                &change(&other, &one),
                &change("0", &other),
                "COMMIT",
            ]
            .join("; "),
        );
    }

    /// Three rows pass their unique values round. PostgreSQL's constraint can wait for that.
    fn rotate_doors(&mut self) {
        let [a, b, c] = self.pick("SELECT door FROM bay");
        let next = format!("CASE abs(door) WHEN {a} THEN {b} WHEN {b} THEN {c} ELSE {a} END");
        let rotate = format!("UPDATE bay SET door = {next} WHERE abs(door) IN ({a}, {b}, {c})");
        self.run(&match self.engine {
            Postgres => rotate,
            _ => {
                format!("BEGIN; UPDATE bay SET door = -door WHERE door IN ({a}, {b}, {c}); {rotate}; COMMIT")
            }
        });
    }

    fn recode_airport(&mut self) {
        let [old] = self.pick("SELECT DISTINCT airport_code FROM depot");
        let new = self.airport_code();
        self.run(&format!(
            "UPDATE airport SET code = '{new}' WHERE code = '{old}'"
        ));
    }

    /// One goes and one gets another key. Both cascade through two tables.
    fn replace_commodity(&mut self) {
        let [gone, old] = self.pick("SELECT DISTINCT commodity_id FROM content");
        let new = self.number();
        self.run(&format!(
            "DELETE FROM commodity WHERE id = {gone}; UPDATE commodity SET id = {new} WHERE id = {old}"
        ));
        self.add_commodity();
    }

    /// A key inside the circle changes.
    fn renumber_depot(&mut self) {
        let [old] = self.pick("SELECT id FROM depot");
        let new = self.number();
        self.run(&format!("UPDATE depot SET id = {new} WHERE id = {old}"));
    }

    /// Both rows of a circle go, and another circle comes.
    fn replace_depot(&mut self) {
        let [depot] = self.pick("SELECT id FROM depot");
        let [chief] = self.pick(&format!("SELECT chief_id FROM depot WHERE id = {depot}"));
        // Without its checks, MySQL sets nothing to NULL either.
        self.run(&format!(
            "BEGIN;
            DELETE FROM handler WHERE depot_id = {depot} AND id <> {chief};
            UPDATE handler SET mentor_id = NULL WHERE mentor_id = {chief};
            UPDATE shipment SET handler_id = NULL WHERE handler_id = {chief}"
        ));
        self.run_as_one(
            &format!("DELETE FROM depot WHERE id = {depot}"),
            &format!("DELETE FROM handler WHERE id = {chief}"),
        );
        self.open_depot();
        self.run("COMMIT");
    }

    /// The new chief takes the badge of the old one, whose shipments and pupils are left with NULL.
    fn replace_chief(&mut self) {
        let [old] = self.pick("SELECT chief_id FROM depot");
        let [badge] = self.pick(&format!("SELECT badge FROM handler WHERE id = {old}"));
        let new = self.number();
        self.run(&format!(
            "BEGIN;
            INSERT INTO handler (id, depot_id, badge) SELECT {new}, id, 'new' FROM depot WHERE chief_id = {old};
            UPDATE depot SET chief_id = {new} WHERE chief_id = {old};
            DELETE FROM handler WHERE id = {old};
            UPDATE handler SET badge = '{badge}' WHERE id = {new};
            COMMIT"
        ));
    }

    /// Two rows of one table come to refer to each other.
    fn exchange_mentors(&mut self) {
        let [one, other] = self.pick("SELECT id FROM handler");
        self.run(&format!(
            "UPDATE handler SET mentor_id = {one} + {other} - id WHERE id IN ({one}, {other})"
        ));
    }

    fn partition(&self, year: u32) -> String {
        match self.engine {
            Postgres => format!("charge_{year}"),
            _ => format!("charge PARTITION (charge_{year})"),
        }
    }

    /// Statements name a partition, and then a row moves from one partition to the other.
    fn write_to_partitions(&mut self) {
        let partition = self.partition(2026);
        let [shipment] = self.pick("SELECT id FROM shipment");
        let [changed, gone, moved] = self.pick(&format!("SELECT id FROM {partition}"));
        let row = self.charge(2026, &shipment);
        self.run(&format!(
            "INSERT INTO {partition} {CHARGE_COLUMNS} VALUES {row};
            UPDATE {partition} SET amount = -amount WHERE id = {changed};
            DELETE FROM {partition} WHERE id = {gone};
            UPDATE charge SET due_on = '2025-12-31' WHERE id = {moved}"
        ));
    }

    fn truncate_partition(&mut self) {
        self.run(match self.engine {
            Postgres => "TRUNCATE charge_2025",
            _ => "ALTER TABLE charge TRUNCATE PARTITION charge_2025",
        });
        let shipments = self.pick::<20>("SELECT id FROM shipment");
        let rows = shipments
            .map(|shipment| self.charge(2025, &shipment))
            .join(", ");
        self.run(&format!(
            "INSERT INTO charge {CHARGE_COLUMNS} VALUES {rows}"
        ));
    }

    /// Few rows come back, so the first time the target has to lose most of a large table.
    fn truncate_inspections(&mut self) {
        let shipments = self
            .pick::<40>("SELECT DISTINCT shipment_id FROM content")
            .join(", ");
        self.run(&format!(
            "TRUNCATE inspection;
            INSERT INTO inspection SELECT shipment_id, commodity_id, 'customs', true FROM content WHERE shipment_id IN ({shipments})"
        ));
    }
}

const CHARGE_COLUMNS: &str = "(id, due_on, shipment_id, region_id, amount)";
