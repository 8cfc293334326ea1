use sea_orm::sea_query::{ArrayType, ColumnType, Nullable, ValueType, ValueTypeErr};
use sea_orm::{ColIdx, QueryResult, TryGetError, TryGetable, Value};
use std::ops::Deref;

/// Text that an application wrote. MySQL and SQLite let it hold any bytes, and one such row must not
/// make a whole query fail, so it is decoded lossily.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text(pub String);

impl TryGetable for Text {
    fn try_get_by<I: ColIdx>(row: &QueryResult, index: I) -> Result<Self, TryGetError> {
        match String::try_get_by(row, index) {
            Err(TryGetError::DbErr(_)) => Vec::<u8>::try_get_by(row, index)
                .map(|bytes| Self(String::from_utf8_lossy(&bytes).into_owned())),
            decoded => decoded.map(Self),
        }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl From<Text> for Value {
    fn from(text: Text) -> Self {
        text.0.into()
    }
}

impl Nullable for Text {
    fn null() -> Value {
        String::null()
    }
}

impl ValueType for Text {
    fn try_from(value: Value) -> Result<Self, ValueTypeErr> {
        <String as ValueType>::try_from(value).map(Self)
    }

    fn type_name() -> String {
        "Text".to_owned()
    }

    fn array_type() -> ArrayType {
        ArrayType::String
    }

    fn column_type() -> ColumnType {
        ColumnType::Text
    }
}
