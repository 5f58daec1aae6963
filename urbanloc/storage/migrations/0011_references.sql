do $$
begin
    create extension if not exists vector with schema public;
exception when insufficient_privilege or feature_not_supported or undefined_file then
    raise insufficient_privilege using message = 'an administrator must install pgvector and run CREATE EXTENSION vector';
end
$$;

-- A small view of the orthophoto from straight above. Its result's blob has the features of the whole tile.
create table reference (
    result_id bigint not null references result on delete cascade,
    region_id integer not null,
    level integer not null,
    x float8 not null,
    y float8 not null,
    code bit(1536) not null
);
create index on reference (result_id);
create index on reference (region_id, level, x, y);
create index on reference using hnsw (code bit_hamming_ops);

create view published_reference as
select * from reference where exists (select from unit where unit.published_id = reference.result_id);
