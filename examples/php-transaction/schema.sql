CREATE TABLE products (
    id INT PRIMARY KEY,
    price_cents INT NOT NULL,
    stock INT NOT NULL
);

CREATE TABLE orders (
    id INT PRIMARY KEY AUTO_INCREMENT,
    total_cents INT NOT NULL
);

CREATE TABLE payments (
    id INT PRIMARY KEY AUTO_INCREMENT,
    order_id INT NOT NULL,
    amount_cents INT NOT NULL,
    -- This index, not a check in the code, is what makes a second payment impossible.
    idempotency_key VARBINARY(1024) NOT NULL UNIQUE
);

INSERT INTO products VALUES (1, 1250, 10);
