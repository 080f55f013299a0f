//! A table whose rows, called *entries*, each name a changed key: a trigger log, a user's change
//! table, or the shared table itself. This module builds the queries for entries, and decodes them.

use anyhow::Result;
use towpath_sql::dialect::{Dialect, Statement, TableShape, typed};
use towpath_sql::message::section::ComparisonReason;
use towpath_sql::table::{Column, Table};
use towpath_sql::value::fit::fit;
use towpath_sql::value::{ColumnLength, ColumnType, Row, Value};

use super::change_source::{ChangeSet, ChangedKey, PriorRow};
use crate::tables::capture::published_table::PublishedTable;
use crate::tables::capture::trigger_sql::{LOST_TRAIL, UNSEEN_TRAIL};

/// Which columns of the entries are read, and what each means.
pub(super) struct EntryTable {
    pub(super) quoted_name: String,
    /// The columns that are read. The first orders the entries: it is an id, or a cursor.
    pub(super) columns: Vec<Column>,
    values: Vec<ValueColumn>,
    /// The index in `columns` of the shares that a relayed change has passed through.
    pub(super) trail_column: Option<usize>,
    /// The index in `columns` of the kind of change, such as `insert`.
    pub(super) operation_column: Option<usize>,
    /// The column that says which table an entry is about, if the entries serve several.
    pub(super) table_name_column: Option<Column>,
    /// The user's programs write the entries. So their types may differ from the shared table's,
    /// and their numbers may start again.
    pub(super) is_user_written: bool,
}

/// A column of an entry that holds a value of the changed row.
struct ValueColumn {
    in_entry: usize,
    in_row: usize,
}

/// Limits on the order column, both inclusive.
#[derive(Clone, Copy, Default)]
pub(super) struct OrderBounds<'a> {
    pub(super) low: Option<&'a Value>,
    pub(super) high: Option<&'a Value>,
}

impl EntryTable {
    pub(super) fn new(dialect: &dyn Dialect, table: &Table, order_column: &str) -> Result<Self> {
        Ok(Self {
            quoted_name: dialect.quote_table(&table.name),
            columns: vec![table.columns[table.require(order_column)?].clone()],
            values: Vec::new(),
            trail_column: None,
            operation_column: None,
            table_name_column: None,
            is_user_written: false,
        })
    }

    /// Adds a column to those that are read, and returns its index.
    pub(super) fn add_column(&mut self, table: &Table, name: &str) -> Result<usize> {
        let column = &table.columns[table.require(name)?];
        self.columns.push(column.clone());
        Ok(self.columns.len() - 1)
    }

    /// Adds the column `name`, which holds the shared table's column with the index `in_row`.
    pub(super) fn add_value_column(
        &mut self,
        table: &Table,
        name: &str,
        in_row: usize,
    ) -> Result<()> {
        self.push_value_column(table.columns[table.require(name)?].clone(), in_row);
        Ok(())
    }

    /// Like [`Self::add_value_column`], for a column that is already described.
    pub(super) fn push_value_column(&mut self, column: Column, in_row: usize) {
        let in_entry = self.columns.len();
        self.values.push(ValueColumn { in_entry, in_row });
        self.columns.push(column);
    }

    pub(super) fn order_column(&self) -> &Column {
        &self.columns[0]
    }

    /// Returns the indexes of the columns that hold the shared table's key.
    pub(super) fn key_indexes(&self, published: &PublishedTable) -> Vec<usize> {
        self.values
            .iter()
            .filter(|value| published.shape().key.contains(&value.in_row))
            .map(|value| value.in_entry)
            .collect()
    }

    /// `key` comes from [`Self::key_indexes`].
    pub(super) fn shape<'a>(&'a self, key: &'a [usize]) -> TableShape<'a> {
        TableShape {
            table: &self.quoted_name,
            columns: &self.columns,
            key,
        }
    }

    /// Builds the query for the whole entries from `low` on, in order.
    pub(super) fn select_in_order(
        &self,
        dialect: &dyn Dialect,
        published: &PublishedTable,
        low: Option<&Value>,
    ) -> Statement {
        let key = self.key_indexes(published);
        let selected = self.shape(&key).select_list(dialect);
        let order = format!("ORDER BY {}", dialect.stored_column(self.order_column()));
        self.select(
            dialect,
            published,
            &selected,
            OrderBounds { low, high: None },
            &order,
        )
    }

    /// Builds a query over the entries that are about the shared table and lie within the bounds.
    /// `suffix` follows the conditions.
    pub(super) fn select(
        &self,
        dialect: &dyn Dialect,
        published: &PublishedTable,
        selected: &str,
        bounds: OrderBounds<'_>,
        suffix: &str,
    ) -> Statement {
        let order_column = self.order_column();
        let order = dialect.stored_column(order_column);
        let mut statement = Statement::default();
        let mut conditions = vec![format!("{order} IS NOT NULL")];
        for (operator, bound) in [(">=", bounds.low), ("<=", bounds.high)] {
            if let Some(bound) = bound {
                let parameter = dialect.bind(&mut statement, bound, order_column);
                conditions.push(format!("{order} {operator} {parameter}"));
            }
        }
        if let Some(column) = &self.table_name_column {
            // An entry may name the table with or without its schema, in any case.
            let name = &published.table.name;
            let text = Column::new("", ColumnType::TEXT, "text");
            let plain = dialect.bind(&mut statement, &Value::Text(name.name.clone()), &text);
            let qualified = dialect.bind(&mut statement, &Value::Text(name.to_string()), &text);
            let column = dialect.select(column, false);
            conditions.push(format!(
                "lower({column}) IN (lower({plain}), lower({qualified}))"
            ));
        }
        let table = &self.quoted_name;
        let conditions = conditions.join(" AND ");
        statement.sql = format!("SELECT {selected} FROM {table} kept WHERE {conditions} {suffix}");
        statement
    }

    /// Adds what one new entry says to `changes`.
    pub(super) fn decode_into(
        &self,
        dialect: &dyn Dialect,
        published: &PublishedTable,
        entry: Row,
        changes: &mut ChangeSet,
    ) -> Result<()> {
        let text = |index: Option<usize>| match &entry[index?] {
            Value::Null => None,
            value => Some(value.to_string()),
        };
        let trail = text(self.trail_column);
        let operation = text(self.operation_column).unwrap_or_default();
        let operation = operation.trim().to_lowercase();
        // Towpath's triggers use two special trails for changes of which they have no key.
        if trail.as_deref() == Some(LOST_TRAIL) {
            changes.has_lost_keys = true;
            return Ok(());
        }
        if trail.as_deref() == Some(UNSEEN_TRAIL) || matches!(operation.as_str(), "t" | "truncate")
        {
            changes
                .comparison
                .get_or_insert(ComparisonReason::Deliberate);
            return Ok(());
        }

        let shape = published.shape();
        let row = self.partial_row(dialect, shape, entry);
        let is_known = |index: usize| self.values.iter().any(|value| value.in_row == index);
        if !published.may_select(&row, is_known) {
            return Ok(());
        }
        if shape.key.iter().any(|&index| row[index] == Value::Null) {
            changes.has_null_key = true;
            return Ok(());
        }
        let prior = if published.condition_columns().all(is_known) {
            PriorRow::Shared
        } else if matches!(operation.as_str(), "i" | "insert") {
            PriorRow::Absent
        } else {
            PriorRow::Unknown
        };
        changes.keys.push(ChangedKey {
            key: shape.key_cells(&row),
            trail,
            prior,
        })
    }

    /// Builds a row of the shared table from the values that an entry holds. The other columns are
    /// NULL.
    fn partial_row(&self, dialect: &dyn Dialect, shape: TableShape<'_>, mut entry: Row) -> Row {
        let mut row = shape.row_with_key([]);
        for &ValueColumn { in_entry, in_row } in &self.values {
            let value = std::mem::replace(&mut entry[in_entry], Value::Null);
            let column = &shape.columns[in_row];
            // A user's change table may hold a number as text, or the reverse, or a value that no
            // key could have.
            let needs_conversion = self.is_user_written
                && (!dialect.keeps_spelling()
                    || matches!(column.kind, ColumnType::Int { .. } | ColumnType::Text(_)));
            row[in_row] = if needs_conversion {
                convert_key(dialect, value, column)
            } else {
                typed(dialect, value, column, shape.key.contains(&in_row))
            };
        }
        row
    }
}

/// Converts a value from a user's change table to the type of `column`. Returns NULL if the column
/// can have no such value.
fn convert_key(dialect: &dyn Dialect, mut value: Value, column: &Column) -> Value {
    if let (Value::Text(text), ColumnType::Text(ColumnLength::Fixed(_))) =
        (&mut value, &column.kind)
    {
        text.truncate(text.trim_end_matches(' ').len());
    }
    fit(value, &column.kind).unwrap_or_else(|(value, _)| {
        dialect
            .accepts_outside_type(&value, column)
            .unwrap_or(Value::Null)
    })
}
