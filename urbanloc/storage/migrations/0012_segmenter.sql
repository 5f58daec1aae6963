-- The buildings that a segmenter can learn from: those under an orthophoto fine enough to show their outlines.
create view photographed_building as
select * from current_building building
where exists (
    select from raster_tile tile
    where tile.region_id = building.region_id and layer = 'ortho' and resolution <= 1 and tile.bounds && building.bounds
);
